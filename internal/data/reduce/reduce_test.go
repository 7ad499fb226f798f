package reduce

import (
	"bytes"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/data/dtype"
)

func supportedSpecs() []Spec {
	var specs []Spec
	for _, t := range dtype.Types() {
		for _, op := range dtype.Ops() {
			if op.Supports(t) {
				specs = append(specs, Spec{Type: t, Op: op})
			}
		}
	}
	return specs
}

func forEachSpec(t *testing.T, test func(t *testing.T, spec Spec, random *rand.Rand)) {
	t.Helper()
	for i, spec := range supportedSpecs() {
		t.Run(fmt.Sprintf("%v/%v", spec.Type, spec.Op), func(t *testing.T) {
			test(t, spec, rand.New(rand.NewPCG(7, uint64(i))))
		})
	}
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// specialValues are the encodings at the edges of a type.
func specialValues(t dtype.Type) []uint64 {
	sign := uint64(1) << (8*componentSize(t) - 1)
	values := []uint64{0, 1, 2, sign - 2, sign - 1}
	if f, ok := referenceFormats[t]; ok {
		minNormal, top, one := uint64(1)<<f.mantissaBits, f.topExponent(), f.encode(1)
		values = append(values, minNormal-1, minNormal, one, one+1, top-1, top, top+1, top+minNormal/2)
	}
	for _, v := range values {
		values = append(values, v|sign)
	}
	return values
}

// randomSources draws from one of three mixtures, since a NaN anywhere in a pass takes a kernel down another path.
func randomSources(random *rand.Rand, t dtype.Type, sources, count int) [][]byte {
	width, special, oddOneIn := componentSize(t), specialValues(t), pick(random, 2, 50, math.MaxInt32)
	format, isFloat := referenceFormats[t]
	srcs := make([][]byte, sources)
	for i := range srcs {
		srcs[i] = make([]byte, count*t.Size())
		for at := 0; at < len(srcs[i]); at += width {
			bits := random.Uint64()
			switch {
			case random.IntN(oddOneIn) == 0:
				bits = pick(random, bits, pick(random, special...))
			case isFloat:
				bits = format.encode(2 * random.NormFloat64())
			case t == dtype.Bool:
				bits *= random.Uint64N(2)
			}
			putBits(srcs[i][at:at+width], bits)
		}
	}
	return srcs
}

func randomParameters(random *rand.Rand, spec *Spec, sources int) {
	spec.Scale = pick(random, 0.1, -3.7, 1.0/3, 1, 0, 1e-40, 1e300)
	spec.Divisor = pick(random, 0, 1, 2, 3, 7, 8, 200, 256, 70001, 1<<24+1, 1<<40)
	spec.Partial = nil
	for range pick(random, 0, sources/2, sources, sources) {
		spec.Partial = append(spec.Partial, random.IntN(2) == 0)
	}
}

const guardByte, guardSize = 0xa5, 64

// guarded is data at a random alignment between guard bytes.
type guarded struct{ whole, before, data, after []byte }

func newGuarded(random *rand.Rand, content []byte) guarded {
	start := guardSize + random.IntN(64)
	end := start + len(content)
	whole := bytes.Repeat([]byte{guardByte}, end+guardSize)
	copy(whole[start:], content)
	return guarded{whole, whole[:start], whole[start:end], whole[end:]}
}

// problem describes how the buffer differs from want, if it does.
func (g guarded) problem(want []byte) string {
	if bytes.Count(slices.Concat(g.before, g.after), []byte{guardByte}) != len(g.whole)-len(g.data) {
		return "guard bytes were overwritten"
	}
	if bytes.Equal(g.data, want) {
		return ""
	}
	at := 0
	for g.data[at] == want[at] {
		at++
	}
	at &^= 7
	end := min(at+8, len(want))
	return fmt.Sprintf("at byte %d of %d: got %x, want %x", at, len(want), g.data[at:end], want[at:end])
}

// checkFold folds at every level, with random alignments and aliasing, and checks every byte of every buffer.
func checkFold(t *testing.T, random *rand.Rand, spec *Spec, inputs [][]byte, want []byte) {
	t.Helper()
	for _, level := range Levels() {
		var buffers []guarded
		var srcs, dsts [][]byte
		wanted := slices.Clone(inputs)
		for i, input := range inputs {
			buffers = append(buffers, newGuarded(random, input))
			srcs = append(srcs, buffers[i].data)
		}
		for range 1 + random.IntN(3) {
			target := random.IntN(len(srcs))
			if random.IntN(2) == 0 {
				target = len(buffers)
				buffers = append(buffers, newGuarded(random, bytes.Repeat([]byte{0x5a}, len(want))))
				wanted = append(wanted, nil)
			}
			dsts, wanted[target] = append(dsts, buffers[target].data), want
		}
		level.Fold(spec, dsts, srcs)
		for i, buffer := range buffers {
			if problem := buffer.problem(wanted[i]); problem != "" {
				t.Errorf("%v, %+v, %d sources, buffer %d: %s", level, *spec, len(srcs), i, problem)
			}
		}
	}
	if t.Failed() {
		t.FailNow()
	}
}

func TestLevels(t *testing.T) {
	levels := Levels()
	t.Logf("the tests run at these levels: %v", levels)
	if levels[0] != plain || levels[len(levels)-1] != Best() {
		t.Errorf("Levels() = %v, want plain Go up to %v", levels, Best())
	}
}

func TestFoldMatchesReference(t *testing.T) {
	forEachSpec(t, func(t *testing.T, spec Spec, random *rand.Rand) {
		for _, sources := range []int{1, 2, 2, 2, 2, 3, 3, 4, 5, 8, 9} {
			randomParameters(random, &spec, sources)
			srcs := randomSources(random, spec.Type, sources, (512+random.IntN(256))/spec.Type.Size())
			checkFold(t, random, &spec, srcs, referenceFold(&spec, srcs))
		}
	})
}

func TestFoldLengths(t *testing.T) {
	forEachSpec(t, func(t *testing.T, spec Spec, random *rand.Rand) {
		randomParameters(random, &spec, 2)
		size := spec.Type.Size()
		srcs := randomSources(random, spec.Type, 2, 544/size)
		want := referenceFold(&spec, srcs)
		for n := 0; n <= len(want); n += size {
			if nearVector := (n+size)%32 <= 2*size; n < 32 || nearVector {
				checkFold(t, random, &spec, [][]byte{srcs[0][:n], srcs[1][:n]}, want[:n])
			}
		}
	})
}

// Long sums of two sources take their pages out of order.
func TestFoldLongPairs(t *testing.T) {
	random := rand.New(rand.NewPCG(8, 9))
	for _, typ := range []dtype.Type{dtype.Float16, dtype.BFloat16, dtype.Float32, dtype.Float64} {
		spec := Spec{Type: typ, Op: dtype.Sum}
		for _, length := range []int{64 << 10, 64<<10 + 8, 64<<10 + 256, 100_000} {
			srcs := gradients(typ, 2, length)
			for range 2 {
				want := make([]byte, length)
				plain.Fold(&spec, [][]byte{want}, srcs)
				checkFold(t, random, &spec, srcs, want)
				putBits(srcs[1][random.IntN(length)&^7:][:typ.Size()], math.MaxUint64-1) // a NaN
			}
		}
	}
}

func TestFoldManySources(t *testing.T) {
	const sources = 300
	for _, spec := range []Spec{
		{Type: dtype.Float32, Op: dtype.Sum}, {Type: dtype.BFloat16, Op: dtype.PremulSum, Scale: 0.1},
		{Type: dtype.Int8, Op: dtype.Avg, Divisor: sources}, {Type: dtype.Bool, Op: dtype.BitXor},
	} {
		random := rand.New(rand.NewPCG(3, 4))
		spec.Partial = make([]bool, sources)
		spec.Partial[sources-2] = true
		srcs := gradients(spec.Type, sources, 300)
		checkFold(t, random, &spec, srcs, referenceFold(&spec, srcs))
	}
}

func TestFoldEveryPairOfSpecialValues(t *testing.T) {
	forEachSpec(t, func(t *testing.T, spec Spec, random *rand.Rand) {
		special, width := specialValues(spec.Type), componentSize(spec.Type)
		count := max(len(special)*len(special), 512)
		srcs := [][]byte{make([]byte, count*width), make([]byte, count*width)}
		for i := range count {
			putBits(srcs[0][i*width:][:width], special[i%len(special)])
			putBits(srcs[1][i*width:][:width], special[i/len(special)%len(special)])
		}
		spec.Scale = 0.5
		for _, spec.Divisor = range []int{2, 3} {
			checkFold(t, random, &spec, srcs, referenceFold(&spec, srcs))
		}
	})
}

// A kernel that overlooked one lane of one accumulator would still pass where NaNs are dense.
func TestFoldFindsALoneNaN(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for _, typ := range []dtype.Type{dtype.Float16, dtype.BFloat16, dtype.Float32, dtype.Float64} {
		spec, size := Spec{Type: typ, Op: dtype.Sum}, typ.Size()
		const length = 560
		for at := 0; at < length; at += size {
			src, want := make([]byte, length), make([]byte, length)
			putBits(src[at:at+size], math.MaxUint64-1)
			putBits(want[at:at+size], 1<<(8*size-1)-1)
			checkFold(t, random, &spec, [][]byte{src}, want)
			checkFold(t, random, &spec, [][]byte{make([]byte, length), src}, want)
		}
	}
}

func TestFoldKnownResults(t *testing.T) {
	for _, c := range []struct {
		name   string
		spec   Spec
		values []uint64
		want   uint64
	}{
		{"bf16 rounds once", Spec{Type: dtype.BFloat16, Op: dtype.Sum}, []uint64{0x4380, 0x3f80, 0x3f80}, 0x4381},
		{"fp16 overflows only at the end", Spec{Type: dtype.Float16, Op: dtype.Avg, Divisor: 2}, []uint64{0x7bff, 0x7bff}, 0x7bff},
		{"e4m3 448+16 ties to 448", Spec{Type: dtype.Float8E4M3, Op: dtype.Sum}, []uint64{0x7e, 0x58}, 0x7e},
		{"e4m3 overflows to NaN", Spec{Type: dtype.Float8E4M3, Op: dtype.Sum}, []uint64{0xfe, 0xfe}, 0x7f},
		{"e5m2 overflows to infinity", Spec{Type: dtype.Float8E5M2, Op: dtype.Sum}, []uint64{0xfb, 0xfb}, 0xfc},
		{"source order", Spec{Type: dtype.Float32, Op: dtype.Sum}, []uint64{0x4b800000, 0x3f800000, 0xcb800000}, 0},
		{"-0 is below +0", Spec{Type: dtype.Float32, Op: dtype.Min}, []uint64{0, 1 << 31, 0}, 1 << 31},
		{"inf-inf is canonical", Spec{Type: dtype.Float32, Op: dtype.Sum}, []uint64{0x7f800000, 0xff800000}, 0x7fffffff},
		{"int8 wraps, then truncates", Spec{Type: dtype.Int8, Op: dtype.Avg, Divisor: 3}, []uint64{100, 100, 0}, 256 - 18},
		{"bools", Spec{Type: dtype.Bool, Op: dtype.BitAnd}, []uint64{2, 0x80}, 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			repeated := func(bits uint64) []byte {
				element := make([]byte, c.spec.Type.Size())
				putBits(element, bits)
				return bytes.Repeat(element, 301)
			}
			var srcs [][]byte
			for _, bits := range c.values {
				srcs = append(srcs, repeated(bits))
			}
			checkFold(t, rand.New(rand.NewPCG(1, 1)), &c.spec, srcs, repeated(c.want))
		})
	}
}

func TestNothingAllocatesOrEscapes(t *testing.T) {
	specs := supportedSpecs()
	allocations := testing.AllocsPerRun(30, func() {
		var a, b, c [528]byte
		for _, s := range specs {
			spec := Spec{Type: s.Type, Op: s.Op, Divisor: 3, Partial: []bool{true, false}}
			Fold(&spec, [][]byte{c[:]}, [][]byte{a[:], b[:]})
			plain.Fold(&spec, [][]byte{c[:]}, [][]byte{a[:], b[:]})
		}
		Copy(b[:], a[:])
		CopyStreaming(b[:], a[:])
	})
	if allocations != 0 {
		t.Errorf("%v allocations, want none", allocations)
	}
}

func TestMisuseIsRefused(t *testing.T) {
	sum, b := &Spec{Type: dtype.Float32, Op: dtype.Sum}, make([]byte, 8)
	for name, call := range map[string]func(){
		"short source":      func() { Fold(sum, [][]byte{b}, [][]byte{b, b[:4]}) },
		"short destination": func() { Fold(sum, [][]byte{b[:4]}, [][]byte{b}) },
		"no destination":    func() { Fold(sum, nil, [][]byte{b}) },
		"partial element":   func() { Fold(sum, [][]byte{b[:6]}, [][]byte{b[:6]}) },
		"wrong operator":    func() { Fold(&Spec{Type: dtype.Float32, Op: dtype.BitOr}, [][]byte{b}, [][]byte{b}) },
	} {
		t.Run(name, func(t *testing.T) {
			defer func() {
				if message := fmt.Sprint(recover()); !strings.HasPrefix(message, "reduce: cannot") {
					t.Errorf("got %s, want a panic that explains", message)
				}
			}()
			call()
		})
	}
}
