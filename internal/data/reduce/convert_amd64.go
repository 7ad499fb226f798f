package reduce

import "github.com/gompi/gompi/internal/data/dtype"

// convertible is how many of count elements the vector loops can convert.
func (l Level) convertible(count int) int {
	if l == plain {
		return 0
	}
	return count &^ 7
}

// widenFaster converts 16-bit floats to fp32 as far as vectors go, and gives that many elements.
func (l Level) widenFaster(t dtype.Type, dst, src []byte) int {
	count := l.convertible(min(len(dst)/4, len(src)/2))
	if count > 0 && t == dtype.Float16 {
		widenFloat16(&dst[0], &src[0], count)
	} else if count > 0 {
		widenBFloat16(&dst[0], &src[0], count)
	}
	return count
}

// narrowFaster is the reverse of widenFaster. Every NaN in src must be canonical.
func (l Level) narrowFaster(t dtype.Type, dst, src []byte) int {
	count := l.convertible(min(len(dst)/2, len(src)/4))
	if count > 0 && t == dtype.Float16 {
		narrowFloat16(&dst[0], &src[0], count)
	} else if count > 0 {
		narrowBFloat16(&dst[0], &src[0], count)
	}
	return count
}
