package reduce

import (
	"runtime"

	"github.com/gompi/gompi/internal/data/dtype"
)

const (
	widePass  = 4 * cacheLine // One pass of an AVX-512 kernel takes this many bytes.
	wovenPass = 4 * 4096      // One pass of a woven loop goes through four pages side by side.
	// leastWoven is where weaving begins to pay. Anything shorter is likely to be in the cache.
	leastWoven = 64 << 10
	// leastAligned is the sum from which it pays to store whole cache lines.
	leastAligned = 8 << 10
	// leastVectorCopy is where the kernels overtake the built-in copy.
	leastVectorCopy = 64 << 10

	// MXCSR holds a thread's floating-point mode above six sticky exception flags.
	mxcsrFlags   = 0x3f
	mxcsrDefault = 0x1f80 // This rounds to nearest even, keeps denormals and traps nothing.
)

// woven is how much of a length goes through a woven loop.
func (l Level) woven(length int) int {
	if l != avx512 || !weaves || length < leastWoven {
		return 0
	}
	return length &^ (wovenPass - 1)
}

// kernelArgs is read by the assembly. A kernel folds bytes from start on, and advances start past what it did.
type kernelArgs struct {
	dsts, srcs [][]byte
	partial    []bool
	start, end int
	woven      int     // A pair kernel takes this many bytes through its woven loop.
	factor64   float64 // This is the scale, the divisor or its reciprocal.
	factor32   float32
	mayHaveNaN bool // A pair kernel sets this, since it does not make NaN canonical.
}

func (l Level) fold(spec *Spec, dsts, srcs [][]byte) {
	if spec.Type >= dtype.Float16 && readMXCSR()&^mxcsrFlags != mxcsrDefault {
		l.foldInDefaultMode(spec, dsts, srcs)
		return
	}
	k, factor := chooseKernel(spec)
	if l == plain || k == noKernel {
		foldPlain(spec, dsts, srcs)
		return
	}
	var args kernelArgs
	args.dsts, args.srcs, args.partial, args.end = dsts, srcs, spec.Partial, len(srcs[0])
	args.factor64, args.factor32 = factor, float32(factor)
	if kernels := &kernelTable[spec.Type]; args.end >= 2*widePass && len(srcs) == 2 && len(dsts) <= 2 &&
		k == kernels.byOp[dtype.Sum] && kernels.sumPair != noKernel {
		if head := toCacheLine(dsts[0]); head > 0 && args.end >= leastAligned && head%spec.Type.Size() == 0 {
			l.foldInTwo(spec, dsts, srcs, head)
			return
		}
		l.sumPair(kernels, &args)
	}
	l.run(k, &args)
}

// foldInTwo folds two sources up to a byte, and then from there on.
func (l Level) foldInTwo(spec *Spec, dsts, srcs [][]byte, at int) {
	var heads, rests [2][]byte
	for i, dst := range dsts {
		heads[i], rests[i] = dst[:at], dst[at:]
	}
	l.fold(spec, heads[:len(dsts)], [][]byte{srcs[0][:at], srcs[1][:at]})
	l.fold(spec, rests[:len(dsts)], [][]byte{srcs[0][at:], srcs[1][at:]})
}

// sumPair sums all but the last few vectors of two sources.
func (l Level) sumPair(kernels *typeKernels, args *kernelArgs) {
	if args.woven = l.woven(args.end); l == avx512 {
		kernels.sumPair.runAVX512(args)
	} else {
		kernels.sumPair.runAVX2(args)
	}
	if args.mayHaveNaN {
		// The sum of one source changes nothing but its NaNs.
		l.run(kernels.byOp[dtype.Sum], &kernelArgs{dsts: args.dsts, srcs: args.dsts[:1], end: args.start})
	}
}

func (l Level) foldInDefaultMode(spec *Spec, dsts, srcs [][]byte) {
	defer leaveDefaultMode(enterDefaultMode())
	l.fold(spec, dsts, srcs)
}

// enterDefaultMode serves a caller whose thread has another floating-point mode, as it does after
// torch.set_flush_denormal or loading a library built with -ffast-math. Its ranks would otherwise disagree.
func enterDefaultMode() (before uint32) {
	runtime.LockOSThread()
	before = readMXCSR()
	writeMXCSR(mxcsrDefault)
	return before
}

func leaveDefaultMode(before uint32) {
	writeMXCSR(before)
	runtime.UnlockOSThread()
}

func (l Level) run(k kernel, args *kernelArgs) {
	if l == avx512 && args.end-args.start >= widePass {
		k.runAVX512(args)
	}
	if args.start < args.end {
		k.runAVX2(args)
	}
}

// copyFaster copies as much of src as it can do faster than the built-in copy, and returns that length.
func (l Level) copyFaster(dst, src []byte) int {
	if movesStrings {
		copyString(dst, src)
		return len(src)
	}
	if l == plain || len(src) < leastVectorCopy {
		return 0
	}
	head := copy(dst, src[:toCacheLine(dst)])
	dst, src = dst[head:], src[head:]
	if woven := l.woven(len(src)); woven > 0 {
		copyWoven(dst[:woven], src)
		return head + woven
	}
	// The OR of one source is a copy.
	args := kernelArgs{dsts: [][]byte{dst}, srcs: [][]byte{src}, end: len(src) &^ (widePass - 1)}
	l.run(orBits, &args)
	return head + args.end
}

// stream leaves the partial cache lines at both ends of dst to ordinary stores.
func (l Level) stream(dst, src []byte) {
	if l == plain || len(dst) < 2*cacheLine {
		copy(dst, src)
		return
	}
	start := toCacheLine(dst)
	end := len(dst) - (len(dst)-start)%cacheLine
	copy(dst[:start], src)
	if woven := l.woven(end - start); woven > 0 {
		streamWoven(dst[start:][:woven], src[start:])
		start += woven
	}
	switch {
	case start == end:
	case l == avx512:
		streamAVX512(dst[start:end], src[start:end])
	default:
		streamAVX2(dst[start:end], src[start:end])
	}
	copy(dst[end:], src[end:])
}
