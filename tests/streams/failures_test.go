package streams

import (
	"errors"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/exec/device/gpu"
	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/expect"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

func (r rank) startAndWait(c pg.Call) {
	r.Helper()
	c.Stream = r.stream
	w, err := r.g.Start(c)
	r.must(err)
	r.must(w.Wait(r.Context()))
}

func TestAsyncReductionsOfOneElement(t *testing.T) {
	onEveryPath(t, func(r rank) {
		for op, want := range []int32{pg.Sum: 3, pg.Max: 2} {
			if want == 0 {
				continue
			}
			a := r.upload(r.mine(1))
			r.startAndWait(pg.Call{Kind: pg.KindAllReduce, In: a.buffer(), Op: pg.Op(op)})
			r.expect(r.stream, a, []int32{want})

			a = r.upload(r.mine(1))
			r.startAndWait(pg.Call{Kind: pg.KindReduce, In: a.buffer(), Op: pg.Op(op), Root: 1})
			r.expect(r.stream, a, []int32{[]int32{1, want}[r.g.Rank()]})
		}
	})
}

func TestGatherAndAllToAllIncludeTheOwnBlock(t *testing.T) {
	onEveryPath(t, func(r rank) {
		me := r.g.Rank()
		in, out := r.upload(ramp(2, 10*me, 1)), r.upload(make([]int32, 4))
		r.startAndWait(pg.Call{Kind: pg.KindGather, In: in.buffer(), Out: out.buffer(), Root: 0})
		r.expect(r.stream, out, [][]int32{{0, 1, 10, 11}, {0, 0, 0, 0}}[me])

		out = r.alloc(2)
		r.startAndWait(pg.Call{Kind: pg.KindAllToAll, In: in.buffer(), Out: out.buffer()})
		r.expect(r.stream, out, ramp(2, me, 10))
	})
}

func TestAllGatherOnTheDeviceThatWasSet(t *testing.T) {
	cudatest.Setup(t)
	testjob.Job{Ranks: 4}.Processes(t, func(t *testing.T, g *pg.Group) {
		count, _ := cuda.Count()
		ordinal := min(1, count-1)
		r := newRank(t, g, ordinal)
		in, out := r.upload(ramp(3, 3*g.Rank(), 1)), r.alloc(12)
		r.must(cudatest.WithDevice(ordinal, func() error {
			return g.Do(t.Context(), pg.Call{Kind: pg.KindAllGather, In: in.buffer(), Out: out.buffer(), Stream: r.stream})
		}))
		r.expect(r.stream, out, ramp(12, 0, 1))
		if got := cudatest.Contexts(); !slices.Equal(got, []int{ordinal}) {
			t.Errorf("there are contexts on devices %v", got)
		}
	})
}

func TestBufferOrStreamOfAnotherDeviceIsRefused(t *testing.T) {
	cudatest.Open(t, 3)
	testjob.Job{Ranks: 2}.Processes(t, func(t *testing.T, g *pg.Group) {
		r, other := newRank(t, g, 1), newRank(t, g, 3)
		refused := func(a array, stream pg.Stream) {
			err := g.Do(t.Context(), pg.Call{Kind: pg.KindAllReduce, In: a.buffer(), Op: pg.Sum, Stream: stream})
			if !errors.Is(err, pg.ErrArgument) || !strings.Contains(err.Error(), "device 3") || !strings.Contains(err.Error(), "device 1") {
				t.Errorf("got %v", err)
			}
		}
		r.must(cudatest.WithDevice(1, func() error { refused(other.alloc(1), 0); return nil }))
		r.warmUp(g, r.stream)
		refused(other.alloc(1), r.stream)
		refused(r.alloc(1), other.stream)
		w, err := g.Start(pg.Call{Kind: pg.KindAllReduce, In: r.alloc(1).buffer(), Op: pg.Max, Stream: r.stream})
		r.must(err)
		expect.Error(t, w.Order(other.stream), pg.ErrArgument, "device 3", "device 1")
		r.warmUp(g, r.stream)
	})
}

func TestHostMemoryGivenAsADeviceBufferIsRefused(t *testing.T) {
	onGPUs(t, testjob.Job{Ranks: 1}, func(r rank) {
		for _, a := range []array{{0x1000, 4}, {r.alloc(4).address, 1 << 36}} {
			if err := r.g.Do(r.Context(), pg.Call{Kind: pg.KindAllReduce, In: a.buffer(), Op: pg.Sum}); !errors.Is(err, pg.ErrArgument) {
				r.Errorf("%+v: got %v", a, err)
			}
		}
		r.warmUp(r.g, r.stream)
	})
}

func TestHostJobMakesNoContext(t *testing.T) {
	cudatest.Setup(t)
	testjob.Job{Ranks: 2}.Processes(t, func(t *testing.T, g *pg.Group) {
		if err := pg.AllReduce(t.Context(), g, []int{1}, pg.Sum); err != nil || len(cudatest.Contexts()) > 0 {
			t.Errorf("error %v, contexts %v", err, cudatest.Contexts())
		}
	})
}

func TestFiftyStartUpsWithReservedVCIs(t *testing.T) {
	cudatest.Setup(t)
	testjob.Job{Ranks: 2, Env: []string{"GOMPI_VCIS=3"}}.Launch(t, func(t *testing.T, _ int) {
		var before cudatest.Usage
		for round := range 50 {
			g, err := pg.Init(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			r := newRank(t, g, 0)
			first, err := g.Reserve(r.stream)
			r.must(err)
			second, err := g.Reserve(r.stream)
			r.must(err)
			if _, err = g.Reserve(r.stream); !errors.Is(err, pg.ErrArgument) {
				t.Fatalf("a reservation past the last VCI gave %v", err)
			}
			r.must(first.Close())
			first, err = g.Reserve(r.stream)
			r.must(err)
			a := r.upload(r.mine(5))
			r.allReduce([]*pg.Group{first, second}[round%2], 0, a, pg.Sum)
			r.expect(r.stream, a, r.sum(5))
			r.must(errors.Join(g.Close(), r.device.Free(a.address), r.device.DestroyStream(r.stream)))
			// A workspace stays until the peer has unmapped it, which on a busy machine can be after Close.
			for left := 1; left > 0; time.Sleep(time.Millisecond) {
				left, err = gpu.FreeRetired()
				r.must(err)
			}
			if now, known := cudatest.Live(); round == 0 {
				before = now
			} else if known && now != before {
				t.Fatalf("after %d groups the process holds %+v, and after the first %+v", round+1, now, before)
			}
		}
	})
}

// The simulated driver ends a process that frees what another has imported.
func TestStagingOutlivesItsOwnersCloseWhileAPeerMapsIt(t *testing.T) {
	onGPUs(t, testjob.Job{Ranks: 2}, func(r rank) {
		r.warmUp(r.g, r.stream)
		r.warmUp(r.g, r.stream)
		r.exchange(1 << 18)
		r.exchange(1 << 18)
		r.lateAfter(2 * lateness)
	})
}

func TestStagingIsBounded(t *testing.T) {
	skipIfShort(t)
	onEveryPath(t, func(r rank) {
		const count = 40 << 20
		a := r.upload(r.mine(count))
		before, known := cudatest.Live()
		r.allReduce(r.g, r.stream, a, pg.Sum)
		r.expect(r.stream, a, r.sum(count))
		// Of the host's 16 MiB, the slots in shared memory take a little over four.
		pinned := uint64(11 << 20)
		if os.Getenv("GOMPI_P2P") == "off" {
			pinned += 2 * 18 << 20 // Each rank also pins both ranks' workspaces in host memory.
		}
		if now, _ := cudatest.Live(); known && (now.DeviceBytes-before.DeviceBytes > 128<<20 || now.RegisteredBytes-before.RegisteredBytes > pinned) {
			r.Errorf("from %+v to %+v", before, now)
		}
	})
}

func TestInputAndOutputInDifferentMemory(t *testing.T) {
	onEveryPath(t, func(r rank) {
		const count = 3 << 20
		onDevice, onHost := r.upload(r.mine(count)), make([]int32, count)
		r.must(r.g.Do(r.Context(), pg.Call{Kind: pg.KindAllReduce, In: onDevice.buffer(), Out: pg.Slice(onHost), Op: pg.Sum, Stream: r.stream}))
		if !slices.Equal(onHost, r.sum(count)) {
			r.Fatal("the sum in host memory is wrong")
		}
		r.must(r.g.Do(r.Context(), pg.Call{Kind: pg.KindAllReduce, In: pg.Slice(r.mine(count)), Out: onDevice.buffer(), Op: pg.Sum, Stream: r.stream}))
		r.expect(r.stream, onDevice, r.sum(count))
	})
}

func TestRanksOfOneProcess(t *testing.T) {
	cudatest.Setup(t)
	count, _ := cuda.Count()
	testjob.Job{Ranks: 3}.Goroutines(t, func(t *testing.T, g *pg.Group) {
		r := newRank(t, g, g.Rank()%count)
		for _, length := range []int{1, 1000, 1 << 20} {
			a := r.upload(r.mine(length))
			r.must(pg.Barrier(t.Context(), g)) // allocating may wait for another rank's parked stream
			r.allReduce(g, r.stream, a, pg.Sum)
			r.must(pg.Barrier(t.Context(), g))
			r.expect(r.stream, a, r.sum(length))
		}
	})
}
