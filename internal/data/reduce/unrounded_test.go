package reduce

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/gompi/gompi/internal/data/dtype"
)

// Random bits hold every kind of value: NaN, infinities, denormals and ties.
func TestAFoldInUnroundedStepsHasTheBitsOfOne(t *testing.T) {
	const count = 2*chunkLen + 13
	random := rand.NewChaCha8([32]byte{1})
	for _, typ := range dtype.Types() {
		for _, op := range dtype.Ops() {
			if !op.Supports(typ) || Widening(typ, op) == 1 {
				continue
			}
			srcs := make([][]byte, 5)
			for i := range srcs {
				srcs[i] = make([]byte, count*typ.Size())
				_, _ = random.Read(srcs[i])
			}
			want := make([]byte, len(srcs[0]))
			plain.Fold(&Spec{Type: typ, Op: op, Scale: 0.3, Divisor: 5}, [][]byte{want}, srcs)
			for _, level := range Levels() {
				var u Unrounded
				partial, got, again := make([]byte, 4*count), make([]byte, len(want)), make([]byte, len(want))
				spec := Spec{Type: typ, Op: op, Scale: 0.3}
				u.fold(level, &spec, [][]byte{partial}, srcs[:2], false)
				spec.Partial = []bool{true}
				u.fold(level, &spec, [][]byte{partial}, [][]byte{partial, srcs[2]}, false)
				spec.Divisor = 5
				if u.fold(level, &spec, [][]byte{got, again}, [][]byte{partial, srcs[3], srcs[4]}, true); !bytes.Equal(got, want) || !bytes.Equal(again, want) {
					t.Errorf("%v of %v differs at level %v", op, typ, level)
				}
			}
		}
	}
}

func TestAssociativeFoldsHaveTheSameBitsInAnyOrder(t *testing.T) {
	random := rand.NewChaCha8([32]byte{2})
	for _, typ := range dtype.Types() {
		for _, op := range dtype.Ops() {
			if !op.Supports(typ) || !Associative(typ, op) {
				continue
			}
			var srcs [3][]byte
			for i := range srcs {
				srcs[i] = make([]byte, 4096*typ.Size())
				_, _ = random.Read(srcs[i])
			}
			want, got := make([]byte, len(srcs[0])), make([]byte, len(srcs[0]))
			Fold(&Spec{Type: typ, Op: op, Divisor: 3}, [][]byte{want}, srcs[:])
			Fold(&Spec{Type: typ, Op: op}, [][]byte{got}, [][]byte{srcs[2], srcs[0]})
			if Fold(&Spec{Type: typ, Op: op, Divisor: 3}, [][]byte{got}, [][]byte{srcs[1], got}); !bytes.Equal(got, want) {
				t.Errorf("%v of %v depends on the order", op, typ)
			}
		}
	}
}
