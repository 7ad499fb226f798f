package backend

import (
	"fmt"
	"time"

	"github.com/gompi/gompi/internal/control"
	"github.com/gompi/gompi/internal/fault"
	"github.com/gompi/gompi/internal/p2p"
	"github.com/gompi/gompi/internal/record"
)

// tick is how often the progress thread patrols. All checks that would cost a call time are made
// then, and none reads a clock on the caller's behalf.
const tick = 100 * time.Millisecond

// vigil is what the patrol remembers of a VCI. It is guarded by the VCI's mu.
type vigil struct {
	position [3]uint64 // where the VCI stood
	since    time.Time // and since when; zero if it had nothing to do
	told     uint64    // the last call that the neighbours have heard of
}

// patrol looks for ranks that are lost, calls that differ and calls that are overdue.
func (c *communicator) patrol(now time.Time) {
	if c.trace != nil {
		c.trace.Flush()
	}
	if c.err() != nil || c.timedOut {
		return
	}
	closing := c.checkNeighbours(now)
	var news []control.Progress
	for _, v := range c.vcis {
		progress, quiet := v.observe(now)
		if progress.Seq > 0 {
			news = append(news, progress)
		}
		if err := v.checkDevice(); err != nil {
			c.raise(err)
		}
		for _, r := range closing {
			if err := v.checkClosing(r, quiet); err != nil {
				c.raise(err)
				break
			}
		}
		if quiet >= c.cfg.Timeout {
			c.timeOut(v.describeOldest(), v)
		}
	}
	c.compareNotes(news)
	c.transfers.with(func(e *p2p.Engine) {
		if t := e.Overdue(now, c.cfg.Timeout); t != nil {
			c.timeOut("its "+t.String(), nil)
		}
	})
}

// checkNeighbours finds those that are cut off or have left, and gives the closing ones' records.
func (c *communicator) checkNeighbours(now time.Time) (closing []*record.Rank) {
	// Keep-alives are a second apart, and the grace must still fit.
	limit := max(c.cfg.Heartbeat-grace-3*tick, 1500*time.Millisecond)
	var silent, departed []int
	c.mu.Lock()
	for _, n := range c.neighbours {
		if n.closing != nil {
			closing = append(closing, n.closing)
		}
		if n.closedAt.IsZero() && n.channel.Silence() > limit {
			silent = append(silent, n.rank)
		} else if !n.closedAt.IsZero() && !n.departed && now.Sub(n.closedAt) > tick {
			n.departed, departed = true, append(departed, n.rank)
		}
	}
	c.mu.Unlock()
	for _, rank := range silent {
		c.lose(rank, fmt.Sprintf("has been cut off from rank %d for %v: its host is down or the network is", c.rank, limit.Round(time.Second)))
	}
	for _, rank := range departed {
		c.transfers.with(func(e *p2p.Engine) { e.Depart(rank) })
	}
	return closing
}

// compareNotes tells the two adjacent ranks of the latest calls. If any two ranks differ, so do
// two adjacent ones, also where no tile passes between them.
func (c *communicator) compareNotes(news []control.Progress) {
	if len(news) == 0 || c.size == 1 {
		return
	}
	sent := true
	c.mu.Lock()
	for _, rank := range [...]int{(c.rank + 1) % c.size, (c.rank + c.size - 1) % c.size} {
		sent = (c.tornDown || c.neighbours[rank].channel.Send(&control.Message{Progress: news})) && sent
		if c.size == 2 {
			break
		}
	}
	c.mu.Unlock()
	for _, p := range news {
		if v := c.vcis[p.VCI]; sent {
			v.mu.Lock()
			v.vigil.told = p.Seq
			v.mu.Unlock()
		}
	}
}

// observe gives the latest call if the neighbours have not heard of it, and how long the VCI has
// been waiting without a move.
func (v *vci) observe(now time.Time) (news control.Progress, quiet time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if issued := v.issued.Load(); issued != v.vigil.told {
		news = control.Progress{VCI: v.index, Seq: issued, Chain: v.chain}
	}
	position := [3]uint64{v.finished.Load(), v.moves.Load()}
	if queue := v.queue.Load(); queue != nil {
		position[2] = uint64(queue.ReplayWait())
	}
	if !v.busy() && position[2] == 0 {
		v.vigil.since = time.Time{}
		return news, 0
	}
	if position != v.vigil.position || v.vigil.since.IsZero() {
		v.vigil.position, v.vigil.since = position, now
	}
	return news, now.Sub(v.vigil.since)
}

// checkDevice finds what went wrong in a replayed graph, of which the queue knows nothing.
func (v *vci) checkDevice() error {
	if v.queue.Load() == nil || v.busy() {
		return nil
	}
	if sender, sent, expected, found := v.queue.Load().OddBlock(); found {
		return fault.New(fault.ErrMismatch, "in a replayed all_to_all, rank %d sends %d bytes to rank %d, which expects %d", sender, sent, v.c.rank, expected)
	}
	return nil
}

// checkClosing finds a call that a closing rank will never make.
func (v *vci) checkClosing(theirs *record.Rank, quiet time.Duration) error {
	made := findVCI(theirs, v.index).Issued
	if next, ok := v.lookUp(made + 1); ok && v.finished.Load() >= made {
		return fault.New(fault.ErrPeerLost, "rank %d closed the group after %d calls on VCI %d, but rank %d made call %d, %v",
			theirs.Rank, made, v.index, v.c.rank, made+1, &next.Signature)
	}
	if !v.busy() && quiet > 5*tick && v.c.hasLeft(theirs.Rank) {
		return fault.New(fault.ErrPeerLost, "rank %d closed the group while rank %d waits in a replayed CUDA graph", theirs.Rank, v.c.rank)
	}
	return nil
}

func (c *communicator) hasLeft(rank int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.neighbours[rank]
	return n != nil && n.departed
}

func (v *vci) describeOldest() string {
	seq := v.finished.Load() + 1
	if oldest, ok := v.lookUp(seq); ok {
		return fmt.Sprintf("call %d on VCI %d, %v", seq, v.index, &oldest.Signature)
	}
	return fmt.Sprintf("a replayed CUDA graph on VCI %d", v.index)
}
