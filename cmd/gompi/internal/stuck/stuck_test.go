package stuck

import (
	"slices"
	"testing"

	"github.com/gompi/gompi/internal/observe/record"
	"github.com/gompi/gompi/internal/observe/status"
)

// after is a rank that has finished some of its calls. A chain is the sum of the texts' lengths.
func after(finished uint64, calls ...string) record.Rank {
	v := record.VCI{Issued: uint64(len(calls)), Finished: finished}
	var chain uint64
	for i, text := range calls {
		chain += uint64(len(text))
		v.Last = append(v.Last, record.Call{Seq: uint64(i + 1), Text: text, Chain: chain})
	}
	if finished < v.Issued {
		v.Current, v.Seconds = calls[finished], 12.5
	}
	return record.Rank{VCIs: []record.VCI{v}}
}

func job(size int, ranks ...record.Rank) []status.Process {
	var processes []status.Process
	for i, r := range slices.Backward(ranks) {
		r.Job, r.Group, r.Rank, r.Size = "j", "g", i, size
		processes = append(processes, status.Process{PID: 100 + i, Ranks: []record.Rank{r}})
	}
	return processes
}

func TestFindings(t *testing.T) {
	remote := after(0, "barrier")
	remote.VCIs[0].WaitingFor = []int{3, 1}
	for name, c := range map[string]struct {
		processes []status.Process
		want      []string
	}{
		"idle": {job(2, after(1, "barrier"), after(1, "barrier")), nil},
		"late ranks": {
			job(5, after(0, "barrier"), after(0, "barrier"), record.Rank{}, after(0, "barrier"), record.Rank{}),
			[]string{"ranks 0-1, 3: waiting for ranks 2, 4 in call 1 on VCI 0, which those ranks have not made"},
		},
		"other hosts": {job(4, remote), []string{
			"rank 0: waiting for ranks 1, 3 in call 1 on VCI 0",
			"ranks 1-3: no record here (on another host, stopped, or gone)",
		}},
		"mismatch": {job(2, after(1, "a", "reduce", "b"), after(1, "a", "barrier", "b")), []string{
			"ranks 0-1: waiting in call 2 on VCI 0",
			"the ranks disagree at call 2 on VCI 0: rank 0 called reduce; rank 1 called barrier",
		}},
		"both receive": {
			job(2, record.Rank{Transfers: []record.Transfer{{Text: "recv", Peer: 1}}}, record.Rank{Transfers: []record.Transfer{{Text: "recv", Peer: -1}}}),
			[]string{"rank 0: waiting for rank 1 in recv", "rank 1: waiting for any rank in recv"},
		},
		"failed": {job(2, record.Rank{Error: "aborted"}, record.Rank{Error: "aborted"}), []string{"ranks 0-1: failed: aborted"}},
	} {
		if got := Diagnose(c.processes).Groups[0].Findings; !slices.Equal(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestText(t *testing.T) {
	processes := append(job(2, after(2, "a", "b", "c", "d"), after(2, "a", "b")), status.Process{PID: 7, Problem: "is stopped"})
	const want = `job j, group g of size 2
  rank 0 (pid 100): 0 operations, 0 bytes
    VCI 0  done  2: b
    VCI 0  now   3: c (no progress for 12.5 s)
    VCI 0  1 more queued
  rank 1 (pid 101): 0 operations, 0 bytes
    VCI 0  done  2: b
  => rank 0: waiting for rank 1 in call 3 on VCI 0, which that rank has not made

process 7 is stopped
`
	if got := Diagnose(processes).Text(1); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}
