package streams

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

func TestGraphsReplayBetweenEagerCallsAndOutliveTheGroup(t *testing.T) {
	for name, job := range map[string]testjob.Job{"ipc": {Ranks: 3}, "mapped": {Ranks: 3, Env: []string{noPeerAccess}}} {
		t.Run(name, func(t *testing.T) { replayBetweenEagerCalls(t, job) })
	}
}

func replayBetweenEagerCalls(t *testing.T, job testjob.Job) {
	onGPUs(t, job, func(r rank) {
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
		time.Sleep(lateness) // With all ranks here at once, a replay that ignored Close would succeed.
		r.must(graph.Launch(r.stream))
		got := make([]int32, arrays[0].count)
		r.must(errors.Join(r.device.Download(r.stream, asBytes(got), arrays[0].address), graph.Destroy()))
		if !slices.Equal(got, ramp(len(got), 9, 3)) {
			r.Errorf("a replay after Close changed its buffer to %v", got)
		}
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
