package streams

import (
	"errors"
	"testing"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

func TestGraphsReplayBetweenEagerCallsAndOutliveTheGroup(t *testing.T) {
	onGPUs(t, testjob.Job{Ranks: 3}, func(r rank) {
		arrays := []array{r.alloc(4), r.alloc(5 << 20)}
		graph, err := cudatest.Capture(r.device, r.stream, func() error {
			for _, a := range arrays {
				r.allReduce(r.g, r.stream, a, pg.Sum)
			}
			return nil
		})
		r.must(err)
		for round := range 3 {
			for _, a := range arrays {
				r.must(r.device.Upload(r.stream, a.address, asBytes(ramp(a.count, round+r.g.Rank(), 1))))
			}
			r.must(graph.Launch(r.stream))
			r.warmUp(r.g, r.stream)
			for _, a := range arrays {
				r.expect(r.stream, a, ramp(a.count, 3*round+3, 3))
			}
		}
		r.must(r.g.Close())
		r.must(graph.Launch(r.stream)) // which finds the group closed, and must not hang or fault
		r.must(errors.Join(r.device.Synchronize(r.stream), graph.Destroy()))
	})
}

func TestWhatCannotBeCapturedIsRefused(t *testing.T) {
	onGPUs(t, testjob.Job{Ranks: 2, Hosts: []int{0, 1}}, func(r rank) {
		a := r.alloc(4)
		_, err := cudatest.Capture(r.device, r.stream, func() error {
			for _, kind := range []pg.Kind{pg.KindAllReduce, pg.KindSend} {
				if err := r.g.Do(r.Context(), pg.Call{Kind: kind, In: a.buffer(), Op: pg.Sum, Stream: r.stream}); !errors.Is(err, pg.ErrArgument) {
					r.Errorf("%v: got %v", kind, err)
				}
			}
			return nil
		})
		r.must(err)
		r.warmUp(r.g, r.stream)
	})
}
