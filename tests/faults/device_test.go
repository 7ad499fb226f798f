package faults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/pg"
)

// park leaves a collective and a receive on the stream, which rank 1 never joins.
func (r *rank) park() (works []*pg.Work) {
	r.Helper()
	xs, message := r.zeros(1<<16), r.zeros(1<<16)
	works = append(works, r.start(r.g, recv(message, 1)), r.start(r.g, allReduce(xs)))
	r.must(works[0].Order(r.stream))
	c := allReduce(xs)
	c.Stream = r.stream
	r.must(r.g.Do(r.Context(), c))
	if cudatest.Idle(r.T, r.device, r.stream) {
		r.Fatal("the stream is not parked")
	}
	return works
}

// warm takes the group past its first calls on the device, which are unlike the rest.
func (r *rank) warm() {
	r.Helper()
	for range 2 {
		r.must(r.sum(r.g, 8))
	}
	r.meet()
}

func TestDeviceFailureAfterEnqueueIsRaisedEverywhere(t *testing.T) {
	s := killing(bothLinks, 1)
	s.device = true
	s.launch(t, func(r *rank) {
		log, err := os.Create(filepath.Join(os.Getenv(meetingPlace), "log"+os.Getenv("RANK")))
		r.must(err)
		os.Stderr = log
		r.init()
		if r.warm(); r.id == 1 {
			r.meet()
			die()
		}
		works := r.park()
		r.meet()
		r.release()
		r.expectDeath(r.g.Err(), 1) // by the time that the stream goes on
		if text, _ := os.ReadFile(log.Name()); !strings.Contains(string(text), "rank 1 (pid ") {
			r.Errorf("the log says %q", text)
		}
		for _, w := range works {
			r.expectDeath(w.Wait(r.Context()), 1)
		}
		r.expectDeath(r.sum(r.g, 8), 1)
		shrunk := r.shrink(r.g)
		r.expectDeath(r.g.Close(), 1)
		r.works(shrunk, 0, 2)
	})
}

func TestDeviceAssertionIsRaisedEverywhere(t *testing.T) {
	scenario{on: bothLinks, device: true}.run(t, func(r *rank) {
		fail := cudatest.LoadAssert(r.T, r.device)
		if r.warm(); r.id != 1 {
			r.park()
		}
		if r.meet(); r.id == 1 {
			r.must(fail(r.stream))
		} else {
			r.release()
		}
		r.expect(r.failure(r.g), pg.ErrCUDA, "rank 1's CUDA device", "CUDA_ERROR_ASSERT")
		_ = r.inTime(r.g.Close)
	})
}

func TestDeviceAbortReleasesTheStreams(t *testing.T) {
	scenario{on: bothLinks, device: true}.run(t, func(r *rank) {
		var works []*pg.Work
		if r.warm(); r.id != 1 {
			works = r.park()
		}
		if r.meet(); r.id == 0 {
			r.g.Abort()
		}
		r.release()
		for _, w := range works {
			r.expect(w.Wait(r.Context()), pg.ErrAborted, "rank 0 aborted")
		}
		r.expect(r.failure(r.g), pg.ErrAborted, "rank 0 aborted")
		if err := r.g.Close(); (err != nil) != (r.id == 2) {
			r.Errorf("Close: %v; want an error only where another rank's abort struck an enqueued call", err)
		}
	})
}

func TestDeviceWaitsForARankThatHasClosedEnd(t *testing.T) {
	scenario{on: pairs, device: true}.run(t, func(r *rank) {
		if r.warm(); r.id == 1 {
			r.meet()
			_ = r.g.Close() // which may hear of the other's failure first
			return
		}
		r.park()
		r.meet()
		r.release()
		r.expect(r.g.Close(), pg.ErrPeerLost, "rank 1")
	})
}

func TestDeviceDeathReleasesAReplayedGraph(t *testing.T) {
	s := killing(pairs, 1)
	s.device = true
	s.run(t, func(r *rank) {
		r.warm()
		c := allReduce(r.zeros(8))
		c.Stream = r.stream
		graph, err := cudatest.Capture(r.device, r.stream, func() error { return r.g.Do(r.Context(), c) })
		r.must(err)
		if r.meet(); r.id == 1 {
			die()
		}
		r.must(graph.Launch(r.stream))
		r.release()
		r.expectDeath(pg.Barrier(r.Context(), r.g), 1)
		r.must(graph.Destroy())
		_ = r.g.Close()
	})
}
