package reduce

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/data/dtype"
)

func TestFoldIgnoresTheThreadsFloatMode(t *testing.T) {
	const flushToZero, denormalsAreZero, roundUp = 1 << 15, 1 << 6, 2 << 13
	const mode = mxcsrDefault | flushToZero | denormalsAreZero | roundUp
	forEachSpec(t, func(t *testing.T, spec Spec, random *rand.Rand) {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		spec.Scale, spec.Divisor = 0.7, 3
		srcs := randomSources(random, spec.Type, 3, 300)
		want := referenceFold(&spec, srcs)
		for _, level := range Levels() {
			dsts := [][]byte{make([]byte, len(want))}
			writeMXCSR(mode)
			level.Fold(&spec, dsts, srcs)
			after := readMXCSR() &^ mxcsrFlags
			writeMXCSR(mxcsrDefault)
			if same := bytes.Equal(dsts[0], want); !same || after != mode {
				t.Errorf("%v: right result: %v; mode %#x became %#x", level, same, mode, after)
			}
		}
	})
}

func TestLoopsForOtherProcessors(t *testing.T) {
	defer func(weave, strings bool) { weaves, movesStrings = weave, strings }(weaves, movesStrings)
	for _, choice := range [][2]bool{{false, false}, {true, false}, {false, true}} {
		weaves, movesStrings = choice[0], choice[1]
		t.Run(fmt.Sprintf("weaves %v, strings %v", weaves, movesStrings), func(t *testing.T) {
			t.Run("copy", TestCopy)
			t.Run("streaming", TestCopyStreaming)
			t.Run("sums", TestFoldLongPairs)
		})
	}
}

// Guard bytes catch stray writes; inaccessible pages catch stray reads too.
func TestKernelsReadOnlyTheirSources(t *testing.T) {
	pageSize := os.Getpagesize()
	mapping, err := unix.Mmap(-1, 0, 3*pageSize, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Munmap(mapping) })
	page := mapping[pageSize : 2*pageSize]
	if err := unix.Mprotect(page, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		t.Fatal(err)
	}
	copy(page, gradients(dtype.Uint8, 1, pageSize)[0])
	forEachSpec(t, func(t *testing.T, spec Spec, _ *rand.Rand) {
		for _, length := range []int{0, spec.Type.Size(), 32, 256, 512, 544 + spec.Type.Size()} {
			head, tail := page[:length], page[pageSize-length:]
			srcs := [][]byte{tail, head}
			want := referenceFold(&spec, srcs)
			for _, level := range Levels() {
				got := make([]byte, length)
				level.Fold(&spec, [][]byte{got}, srcs)
				if !bytes.Equal(got, want) {
					t.Errorf("%v: wrong result for %d bytes", level, length)
				}
			}
		}
	})
}
