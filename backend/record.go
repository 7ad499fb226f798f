package backend

import (
	"os"
	"slices"
	"time"

	"github.com/gompi/gompi/internal/exec"
	"github.com/gompi/gompi/internal/observe/record"
)

// statusDepth is how many of a VCI's calls a status lists.
const statusDepth = 16

// record describes this rank, with up to depth of each VCI's latest calls.
func (c *communicator) record(depth int) record.Rank {
	now := time.Now()
	r := record.Rank{Job: c.node.Job(), Group: c.name(), Rank: c.rank, Size: c.size, PID: os.Getpid(), VCIs: []record.VCI{}, Transfers: []record.Transfer{}}
	if err := c.health.Err(); err != nil {
		r.Error, r.Lost = err.Error(), c.health.Lost()
	}
	r.Links = c.countLinks()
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

// countLinks counts the peers on this host, and those on others to which some lane has connected.
func (c *communicator) countLinks() map[string]int {
	counts := map[string]int{}
	for peer := range c.size {
		if c.localIndex[peer] >= 0 && peer != c.rank {
			counts["shm"]++
		} else if slices.ContainsFunc(c.driver.lanes, func(l *lane) bool { return l.links.Existing(peer) != nil }) {
			counts[c.network.Name]++
		}
	}
	return counts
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
	d := record.VCI{Index: v.index, Issued: issued, Finished: finished, Paths: map[string]uint64{}}
	for path, calls := range v.paths {
		if calls > 0 {
			d.Paths[exec.PathID(path).String()] = calls
		}
	}
	if current, ok := v.find(finished + 1); ok {
		d.Current, d.WaitingFor = current.String(), slices.Clone(v.waitingFor)
		if !v.stall.since.IsZero() && v.stall.position.finished == finished {
			d.Seconds = now.Sub(v.stall.since).Seconds()
		}
	}
	// Behind a long queue the oldest unfinished calls say more than the ones in between.
	for seq := min(finished+1, issued-min(issued, uint64(depth))+1); seq <= issued; seq++ {
		if seq == finished+1+statusDepth {
			seq = max(seq, issued-min(issued, uint64(depth))+1)
		}
		if e, ok := v.find(seq); ok {
			d.Last = append(d.Last, record.Call{Seq: seq, Text: e.String(), Chain: e.Hash})
		}
	}
	r.VCIs, r.Operations, r.Bytes = append(r.VCIs, d), r.Operations+finished, r.Bytes+v.bytes
}
