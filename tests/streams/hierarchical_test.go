package streams

import (
	"errors"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/expect"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

// largeCount makes a reduction take the hierarchical path, also on a rank that is alone on its host.
const largeCount = 1<<18 + 3

// onTwoHosts runs body on ranks that have set that path up. Ranks 0 and 1 share a host.
func onTwoHosts(t *testing.T, body func(r rank)) {
	cudatest.NeedMPS(t)
	onGPUs(t, testjob.Job{Ranks: 3, Hosts: []int{0, 0, 1}}, func(r rank) {
		r.warmUp(r.g, r.stream)
		r.checkSum(largeCount)
		if paths := r.paths(3); paths["hierarchical"] != 1 {
			r.Fatalf("the calls took the paths %v", paths)
		}
		body(r)
	})
}

func TestHierarchicalCallsReplayBetweenEagerOnes(t *testing.T) {
	onTwoHosts(t, func(r rank) {
		a := r.alloc(largeCount)
		if r.must(pg.Barrier(r.Context(), r.g)); r.g.Rank() == 1 {
			time.Sleep(600 * time.Millisecond) // An eager call would not wait so long before it is staged.
		}
		graph, err := cudatest.Capture(r.device, r.stream, func() error {
			r.allReduce(r.g, r.stream, a, pg.Sum)
			return nil
		})
		r.must(err)
		for round := range 2 {
			r.must(errors.Join(r.device.Upload(r.stream, a.address, asBytes(ramp(a.count, round+r.g.Rank(), 1))), graph.Launch(r.stream)))
			r.expect(r.stream, a, ramp(a.count, 3*round+3, 3))
			r.checkSum(largeCount)
		}
		vcis := r.g.Status().VCIs
		if paths := vcis[len(vcis)-1].Paths; paths["hierarchical"] == 0 || paths["staged"] > 0 {
			r.Errorf("the replays took the paths %v", paths)
		}
		r.must(graph.Destroy())
	})
}

func TestAHierarchicalCallNeedsNothingMoreOfItsProcess(t *testing.T) {
	onTwoHosts(t, func(r rank) {
		a, spare := r.upload(r.mine(largeCount)), r.alloc(1)
		if r.g.Rank() == 2 {
			time.Sleep(lateness)
		}
		r.allReduce(r.g, r.stream, a, pg.Sum)
		r.must(r.device.Free(spare.address))
		r.expect(r.stream, a, r.sum(largeCount))
	})
}

func TestAHierarchicalCallBehindOtherWorkBlamesNoPeer(t *testing.T) {
	onTwoHosts(t, func(r rank) {
		a := r.upload(r.mine(largeCount))
		release := cudatest.Hold(r.T, r.device, r.stream)
		r.allReduce(r.g, r.stream, a, pg.Sum)
		if r.g.Rank() == 0 {
			expect.Within(r.T, 30*time.Second, "the call to stall with no rank named", func() bool {
				v := r.g.Status().VCIs[0]
				return v.Seconds > 0.1 && len(v.WaitingFor) == 0
			})
		}
		release()
		r.expect(r.stream, a, r.sum(largeCount))
	})
}

// failsWith makes a call if there is one, and expects the group to fail and the stream to go on.
func (r rank) failsWith(c *pg.Call, class error, words ...string) {
	r.Helper()
	if c != nil {
		c.Stream = r.stream
		_ = r.g.Do(r.Context(), *c) // The failure may have arrived already.
	}
	r.must(r.device.Synchronize(r.stream))
	expect.Error(r.T, pg.Recv(r.Context(), r.g, []int{0}, (r.g.Rank()+1)%r.g.Size(), 0), class, words...)
	if err := r.g.Close(); err != nil {
		expect.Error(r.T, err, class)
	}
}

func TestAHierarchicalCallNamesTheRankThatIsMissing(t *testing.T) {
	cudatest.NeedMPS(t)
	for name, missing := range map[string]int{"rank 1": 1, "rank 2": 2} {
		t.Run(name, func(t *testing.T) {
			onTwoHosts(t, func(r rank) {
				c := &pg.Call{Kind: pg.KindAllReduce, In: r.alloc(largeCount).buffer(), Op: pg.Sum}
				if r.must(pg.Barrier(r.Context(), r.g)); r.g.Rank() == missing {
					c = nil
				} else {
					r.must(r.g.SetTimeout(lateness))
				}
				r.failsWith(c, pg.ErrTimeout, "all_reduce", name)
			})
		})
	}
}

func TestHierarchicalCallsThatDifferAreReported(t *testing.T) {
	cudatest.NeedMPS(t)
	for name, odd := range map[string]int{"within a host": 1, "between hosts": 2} {
		t.Run(name, func(t *testing.T) {
			onTwoHosts(t, func(r rank) {
				c := &pg.Call{Kind: pg.KindAllReduce, In: r.alloc(largeCount).buffer(), Op: pg.Sum}
				if r.g.Rank() == odd {
					c.Op = pg.Max
				}
				r.failsWith(c, pg.ErrMismatch, "MAX", "SUM")
			})
		})
	}
}

func TestAHierarchicalAllToAllChecksTheLengthsWithinAHost(t *testing.T) {
	onTwoHosts(t, func(r rank) {
		const count = 1 << 16
		in, out := r.alloc(3*count), r.alloc(3*count)
		c := &pg.Call{Kind: pg.KindAllToAll, InCounts: []int{count, count, count}, OutCounts: []int{count, count, count}}
		if r.g.Rank() == 0 {
			c.InCounts[1], in.count = count-1, in.count-1
		}
		c.In, c.Out = in.buffer(), out.buffer()
		r.failsWith(c, pg.ErrMismatch, "rank 0 sends 65535 elements to rank 1, which expects 65536")
	})
}

func TestAnAbortStopsBothThreadsOfAHierarchicalCall(t *testing.T) {
	cudatest.NeedMPS(t)
	onGPUs(t, testjob.Job{Ranks: 2, Hosts: []int{0, 1}, Env: []string{"GOMPI_TEST_TUNING=cores=64"}}, func(r rank) {
		const count = 2 << 20
		r.checkSum(count)
		c := pg.Call{Kind: pg.KindAllReduce, In: r.alloc(count).buffer(), Op: pg.Max, Stream: r.stream}
		// Rank 0 makes one call more, so that it cannot finish before the abort.
		for range 6 - r.g.Rank() {
			_ = r.g.Do(r.Context(), c) // The failure may have arrived already.
		}
		if r.g.Rank() == 1 {
			if paths := r.paths(2); paths["hierarchical"] < 2 {
				r.Errorf("the calls took the paths %v", paths)
			}
			r.g.AbortBecause("enough")
		}
		r.failsWith(nil, pg.ErrAborted, "enough")
	})
}
