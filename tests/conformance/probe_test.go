package conformance

import (
	"bytes"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

// receiveAny takes one message of any length, and gives its tag.
func receiveAny(t *testing.T, g *pg.Group) (tag int, err error) {
	call := pg.Call{Kind: pg.KindMatchedProbe, Peer: pg.AnyRank, Tag: pg.AnyTag}
	probe, err := g.Try(call, 0)
	if probe == nil && err == nil {
		probe, err = g.Start(call)
	}
	if err != nil {
		return 0, err
	} else if err = probe.Wait(t.Context()); err != nil {
		return 0, err
	}
	data := make([]byte, probe.Count())
	if err = pg.Recv(t.Context(), g, data, probe.Source(), probe.Claim()); !bytes.Equal(data, message(probe.Source(), 0, probe.Tag(), len(data))) {
		err = errors.Join(err, errors.New("a claim got another message"))
	}
	return probe.Tag(), err
}

func TestGoroutinesThatProbeGetEachMessageOnce(t *testing.T) {
	const receivers, each = 4, 25
	testjob.Job{Ranks: 3, Hosts: []int{0, 0, 1}}.Processes(t, func(t *testing.T, g *pg.Group) {
		if g.Rank() > 0 {
			for tag := g.Rank() - 1; tag < receivers*each; tag += 2 {
				kind := []pg.Kind{pg.KindSend, pg.KindSend, pg.KindSyncSend}[tag%3]
				must(t, g.Do(t.Context(), pg.Call{Kind: kind, In: pg.Slice(message(g.Rank(), 0, tag, tag*1000)), Tag: tag}))
			}
			return
		}
		var running sync.WaitGroup
		tags, errs := make([]int, receivers*each), make([]error, receivers*each)
		for first := 0; first < len(tags); first += each {
			running.Go(func() {
				for i := first; i < first+each; i++ {
					tags[i], errs[i] = receiveAny(t, g)
				}
			})
		}
		running.Wait()
		must(t, errors.Join(errs...))
		if slices.Sort(tags); len(slices.Compact(tags)) != receivers*each {
			t.Errorf("the tags were %v", tags)
		}
	})
}

// Repeated small calls on slices take the express path.
func TestScansOfSlices(t *testing.T) {
	testjob.Job{Ranks: 3}.Processes(t, func(t *testing.T, g *pg.Group) {
		for round := range 20 {
			r := g.Rank()
			inclusive, exclusive := []int{r + 1, round}, []int{r + 1, round}
			must(t, errors.Join(pg.Scan(t.Context(), g, inclusive, pg.Sum), pg.ExclusiveScan(t.Context(), g, exclusive, pg.Sum)))
			below := max(r, 1) // Rank 0 keeps its own.
			if !slices.Equal(inclusive, []int{(r + 1) * (r + 2) / 2, (r + 1) * round}) || !slices.Equal(exclusive, []int{below * (below + 1) / 2, below * round}) {
				t.Fatalf("round %d gave %v and %v", round, inclusive, exclusive)
			}
		}
	})
}
