package reduce

import "fmt"

// Copy copies src to every destination in one pass. Each has the length of src, and is src or does not overlap it.
func Copy(dsts [][]byte, src []byte) { best.copy(dsts, src) }

// CopyStreaming is the built-in copy, for slices that do not overlap, with stores that bypass the cache. It suits
// data that this core will not read soon. The stores are ordered before any that follow the call.
func CopyStreaming(dst, src []byte) {
	length := min(len(dst), len(src))
	best.stream(dst[:length], src[:length])
}

func (l Level) copy(dsts [][]byte, src []byte) {
	if !allOfLength(dsts, len(src)) {
		panic(fmt.Sprintf("reduce: cannot copy %d bytes into %v bytes", len(src), lengths(dsts)))
	}
	if len(dsts) == 1 {
		copy(dsts[0], src)
		return
	}
	const pieceSize = 8 << 10 // stays in the first-level cache from one destination to the next
	for at := l.copyVectors(dsts, src); at < len(src); at += pieceSize {
		piece := src[at:min(at+pieceSize, len(src))]
		for _, dst := range dsts {
			copy(dst[at:], piece)
		}
	}
}
