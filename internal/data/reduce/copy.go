package reduce

import "unsafe"

const cacheLine = 64

// shortCopy is the length below which nothing beats the built-in copy.
const shortCopy = 2 << 10

// Copy is the built-in copy, for slices of one length that do not overlap.
func Copy(dst, src []byte) {
	if len(src) < shortCopy {
		copy(dst, src)
	} else {
		best.copy(dst, src)
	}
}

// StreamingBytes is the output from which its parts are better written by CopyStreaming.
const StreamingBytes = 4 << 20

// CopyStreaming is the built-in copy, for slices that do not overlap, with stores that bypass the cache. It suits
// data that this core will not read soon. The stores are ordered before any that follow the call.
func CopyStreaming(dst, src []byte) {
	length := min(len(dst), len(src))
	best.stream(dst[:length], src[:length])
}

func (l Level) copy(dst, src []byte) {
	at := l.copyFaster(dst[:len(src)], src)
	copy(dst[at:], src[at:])
}

// toCacheLine is the distance to the first whole line. A store that spans two costs double, and
// NumPy's large arrays begin 16 bytes into one.
func toCacheLine(b []byte) int { return int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) % cacheLine) }
