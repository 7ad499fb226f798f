package backend

import (
	"errors"
	"slices"
	"time"

	"github.com/gompi/gompi/internal/control"
	"github.com/gompi/gompi/internal/fault"
	"github.com/gompi/gompi/internal/record"
)

const (
	// grace passes between the loss of a rank and the group's failure. Calls to which that rank had
	// done its part can finish, and a better reason can arrive from whoever knows one.
	grace = 200 * time.Millisecond
	// lastWords is how long a message to the neighbours may hold up a failure or a close.
	lastWords = 100 * time.Millisecond
)

// neighbour is a rank with a channel to this one. Fields that change are guarded by the
// communicator's mu.
type neighbour struct {
	rank     int
	channel  *control.Channel
	closing  *record.Rank // its last record, once it has begun to close
	closedAt time.Time
	departed bool // the send/recv lane has been told
}

func (c *communicator) err() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// raise fails the group from a thread that may hold any lock but mu.
func (c *communicator) raise(err error) {
	c.spawn(func() {
		if d, ok := errors.AsType[disagreement](err); ok {
			err = c.diagnose(d)
		} else if errors.Is(err, fault.ErrPeerLost) && !c.survives(grace) {
			return
		}
		c.fail(err, nil)
	})
}

// survives waits a while, and reports whether the group is still at work.
func (c *communicator) survives(d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return true
	case <-c.failed:
	case <-c.ctx.Done():
	}
	return false
}

// abort fails the group at the caller's wish, which is no news to log or to report again.
func (c *communicator) abort(err error) {
	c.reported.Store(true)
	c.failing.Lock()
	if c.failure.Load() == nil {
		c.aborted = true
	}
	c.failing.Unlock()
	c.fail(err, nil)
}

// failNow fails the group with an error that the caller is about to return.
func (c *communicator) failNow(err error) error {
	c.reported.Store(true)
	c.fail(err, nil)
	return c.err()
}

// fail ends the group with its first failure. When it returns, no buffer of any call is in use and
// no stream is parked. lost lists ranks that a neighbour knows to be dead.
func (c *communicator) fail(err error, lost []int) {
	c.failing.Lock()
	defer c.failing.Unlock()
	if c.failure.Load() != nil {
		return
	}
	c.mu.Lock()
	c.lost = append(c.lost, lost...)
	failure := &control.Failure{Class: slices.Index(fault.Classes, fault.Class(err)), Text: fault.Text(err), Lost: slices.Clone(c.lost)}
	c.mu.Unlock()
	// The neighbours hear first: this process may exit as soon as its caller knows.
	c.tell(&control.Message{Failure: failure})
	if !c.reported.Load() {
		c.log.Error("the group has failed", "cause", fault.Text(err))
	}
	c.halt(err)
}

// halt ends every call and refuses all later ones. It needs failing.
func (c *communicator) halt(err error) {
	c.failure.Store(&err)
	for _, l := range c.lanes {
		l.drive.Lock()
		l.halted = true
		l.engine.fail(err)
		l.drive.Unlock()
	}
	close(c.failed)
}

// tell sends all neighbours a message, and waits briefly for it to leave.
func (c *communicator) tell(m *control.Message) {
	var channels []*control.Channel
	c.mu.Lock()
	for _, n := range c.neighbours {
		if !c.tornDown && n.channel.Send(m) {
			channels = append(channels, n.channel)
		}
	}
	c.mu.Unlock()
	deadline := time.Now().Add(lastWords)
	for _, channel := range channels {
		channel.Flush(deadline)
	}
}

func (c *communicator) heard(n *neighbour, m *control.Message) {
	switch {
	case m.Failure != nil:
		class := fault.ErrSystem
		if m.Failure.Class >= 0 && m.Failure.Class < len(fault.Classes) {
			class = fault.Classes[m.Failure.Class]
		}
		c.fail(fault.New(class, "%s", m.Failure.Text), m.Failure.Lost)
	case m.Closing != nil:
		c.mu.Lock()
		n.closing = m.Closing
		c.mu.Unlock()
		if err := c.compare(n.rank, m.Closing); err != nil {
			c.fail(err, nil)
		}
	case m.Closed:
		c.mu.Lock()
		n.closedAt = time.Now()
		c.mu.Unlock()
	}
	for _, p := range m.Progress {
		if p.VCI < 0 || p.VCI >= len(c.vcis) {
			continue
		}
		if mine, ok := c.vcis[p.VCI].lookUp(p.Seq); ok && mine.chain != p.Chain {
			c.raise(disagreement{peer: n.rank, vci: p.VCI, seq: p.Seq})
		}
	}
}

func (c *communicator) ended(n *neighbour) {
	c.mu.Lock()
	orderly := !n.closedAt.IsZero()
	c.mu.Unlock()
	if !orderly {
		c.lose(n.rank, "died, or exited without closing the group")
	}
}

func (c *communicator) lose(rank int, how string) {
	c.mu.Lock()
	known := slices.Contains(c.lost, rank)
	c.lost = append(c.lost, rank)
	c.mu.Unlock()
	if !known {
		member := c.node.Member(c.members[rank])
		c.raise(fault.New(fault.ErrPeerLost, "rank %d (pid %d on %s) %s", rank, member.PID, member.Hostname, how))
	}
}
