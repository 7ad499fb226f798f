package streams

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

// exchange has both ranks post a receive and then a send.
func (r rank) exchange(count int) {
	peer, source, sink := 1-r.g.Rank(), r.upload(r.mine(count)), r.alloc(count)
	received := r.start(pg.KindRecv, sink.buffer(), peer)
	sent := r.start(pg.KindSend, source.buffer(), peer)
	r.must(received.Order(r.stream))
	r.must(sent.Order(r.stream))
	r.expect(r.stream, sink, ramp(count, 1+peer, 1))
}

func (r rank) checkSum(count int) {
	a := r.upload(r.mine(count))
	r.allReduce(r.g, r.stream, a, pg.Sum)
	r.expect(r.stream, a, r.sum(count))
}

func TestBlockingLaunches(t *testing.T) {
	t.Setenv("CUDA_LAUNCH_BLOCKING", "1")
	onEveryPath(t, func(r rank) {
		for _, count := range []int{1, 3 << 20} {
			r.exchange(count)
			r.checkSum(count)
		}
	})
}

func TestGridsFitInAGreenContext(t *testing.T) {
	onEveryPath(t, func(r rank) {
		r.stream = cudatest.GreenStream(r.T, r.device)
		r.warmUp(r.g, r.stream)
		r.checkSum(3 << 20)
	})
}

func TestPeerAccessThatDoesNotWorkIsFoundAndReportedOnce(t *testing.T) {
	if cudatest.Real() {
		t.Skip("only the simulated driver can be made to lie")
	}
	cudatest.Setup(t)
	testjob.Job{Ranks: 2, Env: []string{cudatest.BrokenPeerAccess}}.Launch(t, func(t *testing.T, id int) {
		log, err := os.Create(filepath.Join(t.TempDir(), "log"))
		if err != nil {
			t.Fatal(err)
		}
		os.Stderr = log
		for range 2 {
			g, err := pg.Init(t.Context())
			if err != nil {
				t.Fatal(err)
			}
			r := newRank(t, g, id)
			r.warmUp(g, r.stream)
			r.warmUp(g, r.stream)
			r.checkSum(1 << 18)
			if paths := r.paths(5); paths["mapped"] == 0 || paths["direct"] > 0 {
				t.Errorf("the calls took the paths %v", paths)
			}
			r.exchange(1 << 18)
			r.exchange(1 << 18)
			r.must(g.Close())
		}
		text, _ := os.ReadFile(log.Name())
		if strings.Count(string(text), "collectives with some ranks will go through pinned") != 1 || !strings.Contains(string(text), "IOMMU") {
			t.Errorf("the log says %q", text)
		}
	})
}
