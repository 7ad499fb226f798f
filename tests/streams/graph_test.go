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

var threeRanks = map[string]testjob.Job{
	"ipc":    {Ranks: 3},
	"mapped": {Ranks: 3, Env: []string{noPeerAccess}},
	"tcp":    {Ranks: 3, Hosts: []int{0, 0, 1}},
}

func TestGraphsReplayBetweenEagerCallsAndOutliveTheGroup(t *testing.T) {
	for name, job := range threeRanks {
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
			r.must(pg.Barrier(r.Context(), r.g)) // It may come before or after the replay on each rank.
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

func TestAnUnevenAllToAllIsCapturedThoughOneRankHasNoData(t *testing.T) {
	for name, job := range threeRanks {
		t.Run(name, func(t *testing.T) { captureUnevenAllToAll(t, job) })
	}
}

func captureUnevenAllToAll(t *testing.T, job testjob.Job) {
	onGPUs(t, job, func(r rank) {
		const count = 1000
		me := r.g.Rank()
		in, out := r.upload(r.mine(count)), r.alloc(count)
		c := pg.Call{Kind: pg.KindAllToAll, In: pg.Slice([]int32{}), Out: pg.Slice([]int32{}), Stream: r.stream}
		if c.InCounts, c.OutCounts = make([]int, 3), make([]int, 3); me < 2 {
			c.In, c.Out, c.InCounts[1-me], c.OutCounts[1-me] = in.buffer(), out.buffer(), count, count
		}
		graph, err := cudatest.Capture(r.device, r.stream, func() error { return r.g.Do(r.Context(), c) })
		r.must(err)
		for round := range 2 {
			r.must(r.device.Upload(r.stream, in.address, asBytes(ramp(count, 10*round+me, 1))))
			if r.must(graph.Launch(r.stream)); me < 2 {
				r.expect(r.stream, out, ramp(count, 10*round+1-me, 1))
			}
		}
		r.must(errors.Join(r.device.Synchronize(r.stream), graph.Destroy()))
	})
}

func TestWhatCannotBeCapturedIsRefused(t *testing.T) {
	onGPUs(t, testjob.Job{Ranks: 2, Hosts: []int{0, 1}}, func(r rank) {
		a := r.alloc(4)
		_, err := cudatest.Capture(r.device, r.stream, func() error {
			for _, c := range []pg.Call{
				{Kind: pg.KindAllReduce, Out: pg.Slice(make([]int32, 4))},
				{Kind: pg.KindRecv, Out: a.buffer(), Peer: pg.AnyRank},
				{Kind: pg.KindRecv, Out: a.buffer(), Tag: pg.AnyTag},
			} {
				c.In, c.Op, c.Stream = a.buffer(), pg.Sum, r.stream
				if err := r.g.Do(r.Context(), c); !errors.Is(err, pg.ErrArgument) {
					r.Errorf("%v: got %v", c.Kind, err)
				}
			}
			return nil
		})
		r.must(err)
		r.warmUp(r.g, r.stream)
	})
}
