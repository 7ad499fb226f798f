package reduce

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/gompi/gompi/internal/data/dtype"
)

// gradients returns buffers of ordinary numbers: NaNs and denormals, which random bytes are full of, are slower.
func gradients(t dtype.Type, count, size int) [][]byte {
	random := rand.New(rand.NewPCG(1, 2))
	buffers := make([][]byte, count)
	for i := range buffers {
		buffers[i] = make([]byte, size)
		width := componentSize(t)
		for at := 0; at < size; at += width {
			bits := random.Uint64()
			if format, ok := referenceFormats[t]; ok {
				bits = format.encode(math.Ldexp(random.NormFloat64(), -2))
			}
			putBits(buffers[i][at:at+width], bits)
		}
	}
	return buffers
}

// benchmarkFold reports the bytes per second of one source.
func benchmarkFold(b *testing.B, level Level, spec Spec, destinations, sources, size int) {
	b.Helper()
	buffers := gradients(spec.Type, destinations+sources, size)
	dsts, srcs := buffers[:destinations], buffers[destinations:]
	b.SetBytes(int64(size))
	for b.Loop() {
		level.Fold(&spec, dsts, srcs)
	}
}

func BenchmarkSum(b *testing.B) {
	for _, level := range Levels() {
		for _, size := range []int{8, 1 << 10, 128 << 10, 256 << 10, 512 << 10} {
			for _, t := range []dtype.Type{dtype.Float32, dtype.BFloat16, dtype.Float16} {
				b.Run(fmt.Sprintf("%v/%d/%v", level, size, t), func(b *testing.B) {
					benchmarkFold(b, level, Spec{Type: t, Op: dtype.Sum}, 1, 2, size)
				})
			}
		}
	}
}

func BenchmarkShapes(b *testing.B) {
	for _, shape := range [][2]int{{2, 2}, {4, 1}, {8, 2}, {64, 1}} {
		b.Run(fmt.Sprintf("%d into %d", shape[0], shape[1]), func(b *testing.B) {
			benchmarkFold(b, Best(), Spec{Type: dtype.Float32, Op: dtype.Sum}, shape[1], shape[0], 128<<10)
		})
	}
}

// BenchmarkOperators covers every type and operator, with and without a kernel.
func BenchmarkOperators(b *testing.B) {
	for _, spec := range supportedSpecs() {
		spec.Scale, spec.Divisor = 0.3, 3
		b.Run(fmt.Sprintf("%v/%v", spec.Type, spec.Op), func(b *testing.B) {
			benchmarkFold(b, Best(), spec, 1, 2, 128<<10)
		})
	}
}

func BenchmarkCopy(b *testing.B) {
	for _, size := range []int{256 << 10, 64 << 20} {
		buffers := gradients(dtype.Uint64, 2, size)
		run := func(name string, copyOnce func()) {
			b.Run(fmt.Sprintf("%d/%s", size, name), func(b *testing.B) {
				b.SetBytes(int64(size))
				for b.Loop() {
					copyOnce()
				}
			})
		}
		run("built-in", func() { copy(buffers[1], buffers[0]) })
		run("streaming", func() { CopyStreaming(buffers[1], buffers[0]) })
		run("vectors", func() { Copy(buffers[1], buffers[0]) })
	}
}
