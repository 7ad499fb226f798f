package reduce

import "github.com/gompi/gompi/internal/data/dtype"

// chunkLen is how many elements Unrounded widens at a time, so that they stay in the cache.
const chunkLen = 1024

// Widening is how many times larger than its elements the partial results of a fold must be, for a
// later fold to go on from them and give the bits of a single one.
func Widening(t dtype.Type, op dtype.Op) int {
	if formatOf(t) == nil || Associative(t, op) {
		return 1
	}
	return 4 / t.Size()
}

// Associative reports whether a fold gives the same bits in every order and grouping.
func Associative(t dtype.Type, op dtype.Op) bool {
	return t == dtype.Bool || t.Integer() || op == dtype.Min || op == dtype.Max
}

func formatOf(t dtype.Type) *minifloat {
	switch t {
	case dtype.Float16:
		return &float16
	case dtype.BFloat16:
		return &bfloat16
	case dtype.Float8E4M3:
		return &float8E4M3
	case dtype.Float8E5M2:
		return &float8E5M2
	}
	return nil
}

// Unrounded folds fp16, bf16 and fp8 in several steps that round only once. It holds the memory
// that this needs, and its zero value is ready for use.
type Unrounded struct {
	chunks     [][4 * chunkLen]byte
	srcs, dsts [][]byte
}

// Fold is the package's Fold, except that the partial sources hold fp32, and so do the
// destinations unless the fold is final.
func (u *Unrounded) Fold(spec *Spec, dsts, srcs [][]byte, final bool) {
	u.fold(best, spec, dsts, srcs, final)
}

func (u *Unrounded) fold(l Level, spec *Spec, dsts, srcs [][]byte, final bool) {
	defer leaveDefaultMode(enterDefaultMode())
	if len(u.chunks) <= len(srcs) {
		u.chunks = make([][4 * chunkLen]byte, len(srcs)+1)
	}
	wide, size := *spec, spec.Type.Size()
	wide.Type = dtype.Float32
	count := len(dsts[0]) / 4
	if final {
		count = len(dsts[0]) / size
	}
	for at := 0; at < count; at += chunkLen {
		end := min(at+chunkLen, count)
		u.srcs, u.dsts = u.srcs[:0], u.dsts[:0]
		for i, src := range srcs {
			if i < len(spec.Partial) && spec.Partial[i] {
				u.srcs = append(u.srcs, src[4*at:4*end])
			} else {
				u.srcs = append(u.srcs, u.chunks[i][:4*(end-at)])
				l.widen(spec.Type, u.srcs[i], src[size*at:size*end])
			}
		}
		if final {
			u.dsts = append(u.dsts, u.chunks[len(srcs)][:4*(end-at)])
		} else {
			for _, dst := range dsts {
				u.dsts = append(u.dsts, dst[4*at:4*end])
			}
		}
		if l.Fold(&wide, u.dsts, u.srcs); final {
			result := dsts[0][size*at : size*end]
			l.narrow(spec.Type, result, u.dsts[0])
			for _, dst := range dsts[1:] {
				copy(dst[size*at:], result)
			}
		}
	}
	clear(u.srcs) // The caller's buffers must not stay reachable from here.
	clear(u.dsts)
}

func (l Level) widen(t dtype.Type, dst, src []byte) {
	if t.Size() == 1 {
		widen(formatOf(t), elements[float32](dst), src)
		return
	}
	done := l.widenFaster(t, dst, src)
	widen(formatOf(t), elements[float32](dst)[done:], elements[uint16](src)[done:])
}

func (l Level) narrow(t dtype.Type, dst, src []byte) {
	if t.Size() == 1 {
		narrow(formatOf(t), dst, elements[float32](src))
		return
	}
	done := l.narrowFaster(t, dst, src)
	narrow(formatOf(t), elements[uint16](dst)[done:], elements[float32](src)[done:])
}
