package streams

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

const lateness = 300 * time.Millisecond

func TestParkedVCILeavesOthersFree(t *testing.T) {
	onEveryPath(t, func(r rank) {
		add, streams := cudatest.LoadAdd(r.T, r.device), [2]pg.Stream{r.newStream(), r.newStream()}
		var groups [2]*pg.Group
		for i, stream := range streams {
			var err error
			groups[i], err = r.g.Reserve(stream)
			r.must(err)
		}
		// The second VCI has not even been set up when the first is parked.
		r.warmUp(groups[0], streams[0])
		parked, free, computed := r.upload(r.mine(1000)), r.upload(r.mine(1000)), r.upload(ramp(10, 0, 1))
		if r.g.Rank() == 0 {
			r.allReduce(groups[0], 0, parked, pg.Sum)
		}
		r.must(add(r.stream, cudatest.AddParams{To: computed.address, From: computed.address, Count: 10, Addend: 5}))
		r.expect(r.stream, computed, ramp(10, 5, 1))
		r.allReduce(groups[1], 0, free, pg.Sum)
		r.expect(streams[1], free, r.sum(1000))
		if r.g.Rank() == 0 && cudatest.Idle(r.T, r.device, streams[0]) {
			r.Error("the first stream is not parked")
		}
		if r.lateAfter(0); r.g.Rank() == 1 {
			r.allReduce(groups[0], 0, parked, pg.Sum)
		}
		r.expect(streams[0], parked, r.sum(1000))
	})
}

// whileParked has rank 0 enqueue a collective for which rank 1 is late, and then call meanwhile.
func whileParked(t *testing.T, meanwhile func(r rank)) {
	onEveryPath(t, func(r rank) {
		const count = 3 << 20
		r.warmUp(r.g, r.stream)
		a := r.upload(r.mine(count))
		if r.g.Rank() == 0 {
			r.allReduce(r.g, r.stream, a, pg.Sum)
			r.lateAfter(0)
			meanwhile(r)
		} else {
			r.lateAfter(lateness)
			r.allReduce(r.g, r.stream, a, pg.Sum)
		}
		r.expect(r.stream, a, r.sum(count))
	})
}

func TestLatePeerWhileFreeing(t *testing.T) {
	whileParked(t, func(r rank) { r.must(r.device.Free(r.alloc(1 << 20).address)) })
}

func TestLatePeerWhileLoadingAKernel(t *testing.T) {
	whileParked(t, func(r rank) {
		a := r.alloc(1)
		r.must(cudatest.LoadAdd(r.T, r.device)(r.newStream(), cudatest.AddParams{To: a.address, From: a.address, Count: 1}))
	})
}

func TestLatePeerWhileEnqueueingFiveThousand(t *testing.T) {
	onEveryPath(t, func(r rank) {
		r.warmUp(r.g, r.stream)
		a := r.upload(r.mine(4))
		r.lateAfter(lateness)
		for range 4999 {
			r.allReduce(r.g, r.stream, a, pg.Max)
		}
		r.allReduce(r.g, r.stream, a, pg.Sum)
		r.expect(r.stream, a, ramp(4, 4, 2))
	})
}

func TestCallsOnDifferentStreamsRunInOrder(t *testing.T) {
	onEveryPath(t, func(r rank) {
		r.warmUp(r.g, r.stream)
		a, second, third := r.upload(r.mine(100)), r.newStream(), r.newStream()
		release := cudatest.Hold(r.T, r.device, r.stream)
		r.allReduce(r.g, r.stream, a, pg.Max)
		w, err := r.g.Start(pg.Call{Kind: pg.KindAllReduce, In: a.buffer(), Op: pg.Sum, Stream: second})
		r.must(err)
		r.must(w.Order(third))
		if w.WaitFor(20*time.Millisecond) || cudatest.Idle(r.T, r.device, third) {
			r.Error("a call overtook the one before it")
		}
		release()
		r.expect(third, a, ramp(100, 4, 2))
	})
}

func TestACancelledCallLeavesItsBuffersAlone(t *testing.T) {
	onEveryPath(t, func(r rank) {
		r.warmUp(r.g, r.stream)
		in, out := r.upload(r.mine(100)), r.upload(make([]int32, 200))
		release := cudatest.Hold(r.T, r.device, r.stream)
		w, err := r.g.Start(pg.Call{Kind: pg.KindAllGather, In: in.buffer(), Out: out.buffer(), Stream: r.stream})
		r.must(err)
		if r.lateAfter(0); r.g.Rank() == 0 {
			<-w.Done()
		}
		ctx, cancel := context.WithCancel(r.Context())
		cancel()
		if err := w.Wait(ctx); !errors.Is(err, pg.ErrAborted) {
			r.Fatalf("got %v", err)
		}
		release()
		got := make([]int32, 200)
		r.must(r.device.Download(r.stream, asBytes(got), out.address))
		if slices.Max(got) != 0 {
			r.Errorf("the output was written after the wait: %v", got)
		}
		if err := r.g.Close(); r.g.Rank() == 0 && !errors.Is(err, pg.ErrAborted) {
			r.Errorf("Close gave %v", err)
		}
	})
}

func TestThePerThreadStreamIsOrderedAcrossThreads(t *testing.T) {
	if !cudatest.Real() {
		t.Skip("the simulated driver has no stream for each thread")
	}
	onGPUs(t, testjob.Job{Ranks: 2}, func(r rank) {
		const perThread = 2
		r.warmUp(r.g, r.stream)
		a := r.upload(r.mine(1 << 20))
		r.lateAfter(lateness)
		for _, op := range []pg.Op{pg.Max, pg.Sum, pg.Sum} {
			enqueued := make(chan error)
			go func() {
				runtime.LockOSThread()
				enqueued <- r.g.Do(r.Context(), pg.Call{Kind: pg.KindAllReduce, In: a.buffer(), Op: op, Stream: perThread})
				<-r.Context().Done() // so that the next call is on another thread
			}()
			r.must(<-enqueued)
		}
		r.must(pg.Barrier(r.Context(), r.g))
		r.expect(r.stream, a, ramp(1<<20, 8, 4))
	})
}
