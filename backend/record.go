package backend

import (
	"os"
	"slices"
	"time"

	"github.com/gompi/gompi/internal/observe/record"
)

// statusDepth is how many of a VCI's calls a status lists.
const statusDepth = 16

// record describes this rank, with up to depth of each VCI's latest calls.
func (c *communicator) record(depth int) record.Rank {
	now := time.Now()
	r := record.Rank{Job: c.node.Job(), Group: c.name(), Rank: c.rank, Size: c.size, PID: os.Getpid(), VCIs: []record.VCI{}, Transfers: []record.Transfer{}}
	if err := c.err(); err != nil {
		r.Error = err.Error()
	}
	for _, v := range c.vcis {
		v.describe(&r, depth, now)
	}
	l := c.transfers
	l.drive.Lock()
	defer l.drive.Unlock()
	r.Operations, r.Bytes = r.Operations+l.count, r.Bytes+l.bytes
	if l.working() {
		r.Transfers = l.p2p.Report(now)
	}
	return r
}

func (v *vci) describe(r *record.Rank, depth int, now time.Time) {
	v.mu.Lock()
	defer v.mu.Unlock()
	issued, finished := v.issued.Load(), v.finished.Load()
	if issued == 0 {
		return
	}
	if from := v.failedFrom.Load(); from != 0 {
		finished = from - 1
	}
	d := record.VCI{Index: v.index, Issued: issued, Finished: finished}
	if current, ok := v.find(finished + 1); ok {
		d.Current, d.WaitingFor = current.String(), slices.Clone(v.waitingFor)
		if !v.vigil.since.IsZero() && v.vigil.position[0] == finished {
			d.Seconds = now.Sub(v.vigil.since).Seconds()
		}
	}
	// Behind a long queue the oldest unfinished calls say more than the ones in between.
	for seq := min(finished+1, issued-min(issued, uint64(depth))+1); seq <= issued; seq++ {
		if seq == finished+1+statusDepth {
			seq = max(seq, issued-min(issued, uint64(depth))+1)
		}
		if e, ok := v.find(seq); ok {
			d.Last = append(d.Last, record.Call{Seq: seq, Text: e.String(), Chain: e.chain})
		}
	}
	r.VCIs, r.Operations, r.Bytes = append(r.VCIs, d), r.Operations+finished, r.Bytes+v.bytes
}

// lookUp gives call number seq, if it is recent or unfinished.
func (v *vci) lookUp(seq uint64) (entry, bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.find(seq)
}

func (v *vci) find(seq uint64) (entry, bool) {
	switch issued, finished := v.issued.Load(), v.finished.Load(); {
	case seq == 0 || seq > issued:
	case issued-seq < historyDepth:
		return v.history[seq%historyDepth], true
	case seq > finished:
		op := v.pending.Items()[seq-finished-1]
		return entry{op.Signature, op.chain}, true
	}
	return entry{}, false
}

// findVCI gives a rank's record of a VCI, which is empty if it has not used it.
func findVCI(r *record.Rank, index int) record.VCI {
	for _, v := range r.VCIs {
		if v.Index == index {
			return v
		}
	}
	return record.VCI{}
}
