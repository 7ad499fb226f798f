package reduce

import (
	"math/rand/v2"
	"testing"

	"github.com/gompi/gompi/internal/data/dtype"
)

var copyLengths = []int{0, 1, 63, 64, 127, 128, 129, 191, 255, 256, 257, 1000, 8192, 20011, 64 << 10, 100_003}

func TestCopy(t *testing.T) {
	random := rand.New(rand.NewPCG(12, 13))
	for _, level := range Levels() {
		for _, length := range copyLengths {
			want := gradients(dtype.Uint8, 1, length)[0]
			dst := newGuarded(random, make([]byte, length))
			level.copy(dst.data, newGuarded(random, want).data)
			if problem := dst.problem(want); problem != "" {
				t.Fatalf("%v, %d bytes: %s", level, length, problem)
			}
		}
	}
}

func TestCopyStreaming(t *testing.T) {
	random := rand.New(rand.NewPCG(14, 15))
	for _, length := range copyLengths {
		want := gradients(dtype.Uint8, 1, length)[0]
		for _, level := range Levels() {
			for range min(100, 1<<20/(length+1)) {
				dst := newGuarded(random, make([]byte, length))
				level.stream(dst.data, newGuarded(random, want).data)
				if problem := dst.problem(want); problem != "" {
					t.Fatalf("%v: %s", level, problem)
				}
			}
		}
		dst := newGuarded(random, make([]byte, length/2))
		CopyStreaming(dst.data, want)
		if problem := dst.problem(want[:length/2]); problem != "" {
			t.Fatalf("from a longer source: %s", problem)
		}
	}
}
