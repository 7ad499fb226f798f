package algo

import "math/bits"

// wrap brings i from [-n, 2n) into [0, n).
func wrap(i, n int) int {
	switch {
	case i < 0:
		return i + n
	case i >= n:
		return i - n
	}
	return i
}

func floorLog2(n int) int  { return bits.Len(uint(n)) - 1 }
func ceilLog2(n int) int   { return bits.Len(uint(n - 1)) }
func ceilDiv(a, b int) int { return (a + b - 1) / b }

// upTo returns 0, 1, ..., n-1.
func upTo(n int) []int {
	numbers := make([]int, n)
	for i := range numbers {
		numbers[i] = i
	}
	return numbers
}
