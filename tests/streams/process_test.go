package streams

import (
	"sync"
	"testing"

	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

// inOneThread gives body all ranks of a group, with a GPU each as far as there are any. It runs in
// a new process, in which no GPU has yet been given access to another.
func inOneThread(t *testing.T, namesDevice bool, body func(ranks []rank)) {
	cudatest.Setup(t)
	testjob.Job{Ranks: 1}.Launch(t, func(t *testing.T, _ int) {
		count, err := cuda.Count()
		ticket, ticketErr := pg.NewTicket(pg.WithAddress("127.0.0.1", 0))
		if err != nil || ticketErr != nil {
			t.Fatal(err, ticketErr)
		}
		ranks := make([]rank, 3)
		together := func(f func(id int) error) {
			var all sync.WaitGroup
			for id := range ranks {
				all.Go(func() {
					if err := f(id); err != nil {
						t.Errorf("rank %d: %v", id, err)
					}
				})
			}
			if all.Wait(); t.Failed() {
				t.FailNow()
			}
		}
		together(func(id int) error {
			options := []pg.Option{pg.WithRank(id, len(ranks)), pg.WithTicket(ticket), pg.WithAddress("127.0.0.1", 0)}
			if namesDevice {
				options = append(options, pg.WithDevice(id%count))
			}
			g, err := pg.Init(t.Context(), options...)
			ranks[id] = newRank(t, g, id%count)
			return err
		})
		body(ranks)
		together(func(id int) error { return ranks[id].g.Close() })
	})
}

// sumInTurn makes each rank's call before it waits for any.
func sumInTurn(ranks []rank, count int) {
	var arrays []array
	for _, r := range ranks {
		arrays = append(arrays, r.upload(r.mine(count)))
	}
	for id, r := range ranks {
		r.allReduce(r.g, r.stream, arrays[id], pg.Sum)
	}
	for id, r := range ranks {
		r.expect(r.stream, arrays[id], r.sum(count))
	}
}

func TestOneThreadDrivesRanksThatNamedTheirDevices(t *testing.T) {
	inOneThread(t, true, func(ranks []rank) {
		sumInTurn(ranks, 5)
		sumInTurn(ranks, 1<<20)
		var sources, sinks []array
		for _, r := range ranks {
			if paths := r.paths(2); paths["direct"] != 2 {
				r.Errorf("rank %d took the paths %v", r.g.Rank(), paths)
			}
			sources, sinks = append(sources, r.upload(r.mine(1<<18))), append(sinks, r.alloc(1<<18))
		}
		for id, r := range ranks {
			received := r.start(pg.KindRecv, sinks[id].buffer(), (id+1)%len(ranks))
			r.start(pg.KindSend, sources[id].buffer(), (id+len(ranks)-1)%len(ranks))
			r.must(received.Order(r.stream))
		}
		for id, r := range ranks {
			r.expect(r.stream, sinks[id], ranks[(id+1)%len(ranks)].mine(1<<18))
		}
	})
}

func TestOneThreadDrivesRanksThatAreBoundByTheirFirstCalls(t *testing.T) {
	inOneThread(t, false, func(ranks []rank) {
		const calls = 8
		for call := range calls {
			sumInTurn(ranks, 1000)
			for _, r := range ranks {
				r.paths(call + 1)
			}
		}
		for _, r := range ranks {
			if paths := r.paths(calls); paths["direct"] == 0 {
				r.Errorf("rank %d took the paths %v", r.g.Rank(), paths)
			}
		}
	})
}
