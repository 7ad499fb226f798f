package reduce

// vectorCopyBytes is where vector moves overtake the string instruction of the built-in copy.
const vectorCopyBytes = 64 << 10

// Copy is the built-in copy, for slices of one length that do not overlap.
func Copy(dst, src []byte) {
	if len(src) < vectorCopyBytes {
		copy(dst, src)
	} else {
		best.copy(dst, src)
	}
}

// CopyStreaming is the built-in copy, for slices that do not overlap, with stores that bypass the cache. It suits
// data that this core will not read soon. The stores are ordered before any that follow the call.
func CopyStreaming(dst, src []byte) {
	length := min(len(dst), len(src))
	best.stream(dst[:length], src[:length])
}

func (l Level) copy(dst, src []byte) {
	at := l.copyVectors(dst[:len(src)], src)
	copy(dst[at:], src[at:])
}
