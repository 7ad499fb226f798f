package faults

import (
	"slices"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/pg"
)

func TestSplit(t *testing.T) {
	scenario{on: []layout{mixed, wide}}.run(t, func(r *rank) {
		color := r.id % 2
		if r.id == 1 {
			color = -1
		}
		g, err := r.g.Split(r.Context(), color, -r.id)
		if r.must(err); r.id == 1 {
			if g != nil {
				r.Error("a rank with no color got a group")
			}
			return
		}
		want := slices.DeleteFunc(r.allBut(1), func(id int) bool { return id%2 != color })
		slices.Reverse(want)
		r.works(g, want...)
		r.must(g.Close())
	})
}

func TestGroupsMadeOnDifferentVCIsDoNotCross(t *testing.T) {
	scenario{on: pairs[:1]}.run(t, func(r *rank) {
		var makers sync.WaitGroup
		for i := range 2 {
			lane, err := r.g.Reserve(0)
			r.must(err)
			makers.Go(func() {
				if i != r.id {
					time.Sleep(100 * time.Millisecond) // so the ranks begin their groups in opposite orders
				}
				g, err := lane.NewGroup(r.Context(), []int{0, 1})
				r.must(err)
				got := pattern(8, i)
				r.must(pg.AllReduce(r.Context(), g, got, pg.Sum))
				r.equal(got, pattern(8, i, i))
				r.must(g.Close())
			})
		}
		makers.Wait()
	})
}

func TestASubgroupsFailureGivesItsRanksInTheJob(t *testing.T) {
	scenario{on: []layout{shm}}.run(t, func(r *rank) {
		if r.id != 1 {
			g, err := r.g.NewGroup(r.Context(), []int{2, 0})
			r.must(err)
			r.expect(r.do(g, allReduce(r.zeros(8+r.id))), pg.ErrMismatch, "ranks 0 to 1 of this group are ranks [2 0] of the job")
			r.must(g.Close())
		}
	})
}

func TestAParentsFailureKeepsItsOwnNumbers(t *testing.T) {
	scenario{on: []layout{shm}}.run(t, func(r *rank) {
		switch r.id {
		case 1:
			time.Sleep(100 * time.Millisecond)
			r.g.Abort()
		case 2:
			_, err := r.g.NewGroup(r.Context(), []int{2, 0})
			if r.expect(err, pg.ErrAborted); err.Error() != "gompi: rank 1 aborted the group" {
				r.Error(err)
			}
		}
		r.expect(r.failure(r.g), pg.ErrAborted)
	})
}

func TestAFailedInitGivesTheJobRanks(t *testing.T) {
	scenario{on: pairs[:1]}.launch(t, func(r *rank) {
		if r.id == 0 {
			_, err := pg.Init(r.Context(), pg.WithJobRanks([]int{5, 7}), pg.WithTimeout(100*time.Millisecond))
			r.expect(err, pg.ErrTimeout, "are ranks [5 7] of the job")
		}
	})
}

func TestOverlappingGroupsNeedNothingOfOtherRanks(t *testing.T) {
	scenario{on: []layout{mixed}}.run(t, func(r *rank) {
		if r.id == 0 {
			r.freeze()
			return
		}
		r.awaitFrozen()
		var groups []*pg.Group
		for _, ranks := range [][]int{{1, 2}, {3, 2}, {1, 2}, {3, 1, 2}, {r.id}} {
			if slices.Contains(ranks, r.id) {
				g, err := r.g.NewGroup(r.Context(), ranks)
				r.must(err)
				r.works(g, ranks...)
				groups = append(groups, g)
			}
		}
		// Calls in different groups may begin in any order.
		if r.id == 2 {
			slices.Reverse(groups)
		}
		works, sums := make([]*pg.Work, len(groups)), make([][]int32, len(groups))
		for i, g := range groups {
			sums[i] = pattern(1<<16, r.id)
			works[i] = r.start(g, allReduce(pg.Slice(sums[i])))
		}
		for i, g := range groups {
			r.must(works[i].Wait(r.Context()))
			r.equal(sums[i], pattern(1<<16, g.Ranks()...))
			r.must(g.Close())
		}
		if r.meet(0); r.id == 1 {
			r.thaw()
		}
	})
}

func (r *rank) churn(groups int) {
	r.Helper()
	for range groups {
		g, err := r.g.NewGroup(r.Context(), r.allBut())
		r.must(err)
		r.must(r.sum(g, 8))
		r.must(g.Close())
	}
}

func TestAThousandGroupsLeakNothing(t *testing.T) {
	scenario{on: []layout{{"mixed", []int{0, 0, 1}}}}.launch(t, func(r *rank) {
		defer goleak.VerifyNone(r, goleak.IgnoreCurrent())
		r.init()
		segments, descriptors := r.sharedSegments(), r.descriptors()
		r.churn(50)
		threads, heap := r.procStatus("Threads"), liveHeap()
		r.churn(950)
		r.eventually("the descriptors to be closed", func() bool { return r.descriptors() <= descriptors })
		// The runtime keeps a few threads and some memory as it likes, but not some for each group.
		if r.sharedSegments() != segments || r.procStatus("Threads") > threads+20 || liveHeap() > heap+512<<10 {
			r.Errorf("segments went from %d to %d, threads from %d to %d, and the heap from %d to %d bytes",
				segments, r.sharedSegments(), threads, r.procStatus("Threads"), heap, liveHeap())
		}
		r.must(r.g.Close())
		if left := r.sharedSegments(); left > 0 {
			r.Errorf("%d segments outlive the job", left)
		}
	})
}

func TestDeviceGroupsLeakNothing(t *testing.T) {
	if cudatest.Real() {
		t.Skip("only the simulated driver counts what a process holds")
	}
	scenario{on: pairs, device: true}.run(t, func(r *rank) {
		in, out := r.zeros(8), r.zeros(8)
		var before cudatest.Usage
		for round := range 4 {
			g := r.spare()
			r.must(r.do(g, allReduce(in)))
			r.must(r.do(g, allReduce(in)))
			r.start(g, send(in, 1-r.id))
			r.must(r.do(g, recv(out, 1-r.id)))
			if r.meet(); round == 2 {
				g.Abort()
			}
			_ = g.Close()
			if round == 0 {
				before, _ = cudatest.Live()
			}
		}
		r.eventually("the device to be as it was", func() bool { now, known := cudatest.Live(); return known && now == before })
	})
}
