package backend

import (
	"fmt"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/exec/p2p"
	"github.com/gompi/gompi/internal/observe/record"
)

// tick is how often the progress thread patrols. All checks that would cost a call time are made
// then, and none reads a clock on the caller's behalf.
const tick = 100 * time.Millisecond

// rounds is what the progress thread remembers of its patrols.
type rounds struct {
	last     time.Time
	excused  time.Time // nothing times out before this
	timedOut bool
}

// begin notes a patrol, and reports whether calls may time out in it. Time in which this process
// was stopped, as it is when a whole job is suspended, is not held against its peers.
func (r *rounds) begin(now time.Time, timeout time.Duration) (strict bool) {
	if gap := now.Sub(r.last); gap > 10*tick && !r.last.IsZero() {
		r.excused = now.Add(min(gap, timeout))
	}
	r.last = now
	return !r.timedOut && now.After(r.excused)
}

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
	if c.err() != nil {
		return
	}
	strict, deserter := c.rounds.begin(now, c.timeout()), c.checkNeighbours()
	if err := c.checkClosing(); err != nil {
		c.raise(err)
	}
	var news []control.Progress
	for _, v := range c.vcis {
		progress, quiet := v.observe(now)
		if progress.Seq > 0 {
			news = append(news, progress)
		}
		if err := v.checkDevice(); err != nil {
			c.raise(err)
		}
		if deserter >= 0 && quiet > 5*tick && !v.busy() {
			c.raise(fault.New(fault.ErrPeerLost, "rank %d closed the group while rank %d waits in a replayed CUDA graph", deserter, c.rank))
		}
		if strict && quiet >= c.timeout() {
			c.timeOut(v.describeOldest(), v)
		}
	}
	c.compareNotes(news)
	c.transfers.with(func(e *p2p.Engine) {
		if t := e.Overdue(now, c.timeout()); t != nil && strict {
			c.timeOut("its "+t.String(), nil)
		}
	})
}

// checkNeighbours finds those that are cut off or have left, and gives one of the latter, or -1.
func (c *communicator) checkNeighbours() (deserter int) {
	deserter = -1
	// Keep-alives are a second apart, and the grace must still fit.
	limit := max(c.cfg.Heartbeat-grace-3*tick, 1500*time.Millisecond)
	var silent, departed []int
	alone := true
	c.mu.Lock()
	for _, n := range c.neighbours {
		switch {
		case !n.closed && n.channel.Silence() > limit:
			silent = append(silent, n.rank)
		case n.departed:
			deserter = n.rank
		case n.closed && !c.board.Connecting(n.rank): // a connection on its way may hold its last messages
			n.departed, departed = true, append(departed, n.rank)
		}
		alone = alone && n.departed
	}
	c.mu.Unlock()
	for _, rank := range silent {
		c.lose(rank, fmt.Sprintf("has been cut off from rank %d for %v: its host is down or the network is", c.rank, limit.Round(time.Second)))
	}
	for _, rank := range departed {
		c.transfers.with(func(e *p2p.Engine) { e.Depart(rank) })
	}
	if alone { // nobody is left to tell of the other ranks
		c.transfers.with((*p2p.Engine).Canvass)
	}
	return deserter
}

// closingRecords gives the last records of the neighbours that have begun to close.
func (c *communicator) closingRecords() (records []*record.Rank) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, n := range c.neighbours {
		if n.closing != nil {
			records = append(records, n.closing)
		}
	}
	return records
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

// checkClosing finds a call that a closing rank made differently, or will never make.
func (c *communicator) checkClosing() error {
	for _, theirs := range c.closingRecords() {
		if err := c.checkLastRecord(theirs); err != nil {
			return err
		}
	}
	return nil
}

func (c *communicator) checkLastRecord(theirs *record.Rank) error {
	if err := c.compare(theirs.Rank, theirs); err != nil {
		return err
	}
	for _, v := range c.vcis {
		made := findVCI(theirs, v.index).Issued
		if issued := v.issued.Load(); issued > made && v.finished.Load() >= made {
			seq := max(made+1, issued-min(issued, historyDepth/2))
			next, _ := v.lookUp(seq)
			return fault.New(fault.ErrPeerLost, "rank %d closed the group after %d calls on VCI %d, but rank %d made call %d, %v",
				theirs.Rank, made, v.index, c.rank, seq, &next.Signature)
		}
	}
	return nil
}

func (v *vci) describeOldest() string {
	seq := v.finished.Load() + 1
	if oldest, ok := v.lookUp(seq); ok {
		return fmt.Sprintf("call %d on VCI %d, %v", seq, v.index, &oldest.Signature)
	}
	return fmt.Sprintf("a replayed CUDA graph on VCI %d", v.index)
}
