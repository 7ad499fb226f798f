package streams

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/expect"
	"github.com/gompi/gompi/pg"
)

func TestSendsAndReceivesReplayBetweenEagerOnesAndOutliveTheGroup(t *testing.T) {
	onEveryPath(t, func(r rank) {
		me, peer := r.g.Rank(), 1-r.g.Rank()
		// The messages share a tag, so only their order tells them apart. The last outgrows the pinned chunks.
		var sources, sinks []array
		for _, count := range []int{1, 17 << 10, 5 << 18} {
			sources, sinks = append(sources, r.alloc(count)), append(sinks, r.alloc(count))
		}
		echo, other := r.alloc(1), r.newStream()
		var works []*pg.Work
		graph, err := cudatest.Capture(r.device, r.stream, func() error {
			for i := range sources {
				works = append(works, r.start(pg.KindSend, sources[i].buffer(), peer), r.start(pg.KindRecv, sinks[i].buffer(), peer))
			}
			for _, w := range works {
				r.must(w.Order(r.stream))
			}
			// Blocking calls then pass on what the first batch has received.
			return r.g.Do(r.Context(), pg.Call{Kind: []pg.Kind{pg.KindSend, pg.KindRecv}[me], In: sinks[0].buffer(), Out: echo.buffer(), Peer: peer, Stream: r.stream})
		})
		r.must(errors.Join(err, works[0].Order(other), works[1].Wait(r.Context())))
		for round := range 3 {
			for _, a := range sources {
				r.must(r.device.Upload(r.stream, a.address, asBytes(ramp(a.count, 10*round+me, 1))))
			}
			r.must(graph.Launch(r.stream))
			for _, a := range sinks {
				r.expect(r.stream, a, ramp(a.count, 10*round+peer, 1))
			}
			if me == 1 {
				r.expect(r.stream, echo, []int32{int32(10*round + 1)})
			}
			r.exchange(100)
		}
		r.must(r.g.Close())
		got := []int32{7}
		r.must(errors.Join(r.device.Upload(r.stream, sinks[0].address, asBytes(got)), graph.Launch(r.stream)))
		r.must(errors.Join(r.device.Download(r.stream, asBytes(got), sinks[0].address), graph.Destroy()))
		if !slices.Equal(got, []int32{7}) {
			r.Errorf("a replay after Close changed its buffer to %v", got)
		}
	})
}

func (r rank) captureReceive(a array) *cudatest.Graph {
	graph, err := cudatest.Capture(r.device, r.stream, func() error {
		return r.g.Do(r.Context(), pg.Call{Kind: pg.KindRecv, Out: a.buffer(), Peer: 1 - r.g.Rank(), Tag: 5, Stream: r.stream})
	})
	r.must(err)
	return graph
}

func TestAnEagerSendMeetsAReplayedReceiveWhileEagerTransfersGoOn(t *testing.T) {
	onEveryPath(t, func(r rank) {
		const count = 1 << 18
		a, eager := r.upload(r.mine(count)), r
		eager.stream = r.newStream()
		eager.exchange(count)
		if r.g.Rank() == 1 {
			eager.exchange(count)
			r.must(r.g.Do(r.Context(), pg.Call{Kind: pg.KindSend, In: a.buffer(), Tag: 5, Stream: r.stream}))
			return
		}
		graph := r.captureReceive(a)
		r.must(graph.Launch(r.stream))
		eager.exchange(count)
		r.expect(r.stream, a, ramp(count, 2, 1))
		r.must(graph.Destroy())
	})
}

func TestAReplayedReceiveTimesOutAndReleasesItsStream(t *testing.T) {
	onEveryPath(t, func(r rank) {
		if r.exchange(1); r.g.Rank() == 0 {
			graph := r.captureReceive(r.alloc(4))
			r.must(errors.Join(r.g.SetTimeout(300*time.Millisecond), graph.Launch(r.stream), graph.Launch(r.stream)))
			r.must(errors.Join(r.device.Synchronize(r.stream), graph.Destroy()))
		}
		expect.Error(r.T, pg.Barrier(r.Context(), r.g), pg.ErrTimeout, "recv of 4 int32 from rank 1 with tag 5")
		if err := r.g.Close(); r.g.Rank() == 0 {
			expect.Error(r.T, err, pg.ErrTimeout)
		}
	})
}

func TestACaptureThatDoesNotWaitForItsSendFails(t *testing.T) {
	onEveryPath(t, func(r rank) {
		a := r.alloc(4)
		_, err := cudatest.Capture(r.device, r.stream, func() error {
			r.start(pg.KindSend, a.buffer(), 1-r.g.Rank())
			return nil
		})
		const unjoined = cudatest.Code(904)
		if !errors.Is(err, unjoined) {
			r.Errorf("got %v", err)
		}
		r.stream = r.newStream()
		r.exchange(100)
	})
}
