package backend

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/observe/record"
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
	closed   bool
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
		} else if errors.Is(err, fault.ErrPeerLost) {
			// A rank that knows only of a broken link waits out the grace of those who saw the death.
			if !c.survives(grace) || c.causeOfLoss() == nil && !c.survives(grace) {
				return
			}
			err = cmp.Or(c.causeOfLoss(), err)
		}
		c.fail(err, nil)
	})
}

// causeOfLoss gives the death or close behind a broken link, if this rank knows of one.
func (c *communicator) causeOfLoss() error {
	c.mu.Lock()
	cause := c.firstLoss
	c.mu.Unlock()
	return cmp.Or(cause, c.checkClosing())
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
	c.mu.Lock()
	c.lost = append(c.lost, lost...)
	slices.Sort(c.lost)
	c.lost = slices.Compact(c.lost)
	c.mu.Unlock()
	c.failing.Lock()
	defer c.failing.Unlock()
	if c.failure.Load() != nil {
		return
	}
	c.mu.Lock()
	failure := &control.Failure{Class: slices.Index(fault.Classes, fault.Class(err)), Text: fault.Text(err), Lost: slices.Clone(c.lost)}
	c.news = &control.Message{Failure: failure}
	c.mu.Unlock()
	// The neighbours hear first: this process may exit as soon as its caller knows.
	c.tell(c.news)
	if err = fault.Renumbered(err, c.jobRanks()); !c.reported.Load() {
		c.log.Error("the group has failed", "cause", strings.TrimPrefix(err.Error(), "gompi: "))
	}
	c.halt(err)
}

func (c *communicator) noteStruck(onDevice bool) {
	if c.struck.Store(true); onDevice {
		c.struckStream.Store(true)
	}
}

// halt ends every call and refuses all later ones. It needs failing. Err shows the failure before
// the lanes have it, so they look there too before they begin a call.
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
		n.closed = true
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
	orderly := n.closed
	c.mu.Unlock()
	if !orderly {
		c.lose(n.rank, "died, or exited without closing the group")
	}
}

func (c *communicator) lose(rank int, how string) {
	member := c.node.Member(c.members[rank])
	who := fmt.Sprintf("pid %d on %s", member.PID, member.Hostname)
	if number := c.jobRanks()[rank]; number != rank {
		who += fmt.Sprintf(", rank %d of the job", number)
	}
	err := fault.New(fault.ErrPeerLost, "rank %d (%s) %s", rank, who, how)
	c.mu.Lock()
	known := slices.Contains(c.lost, rank)
	if !known {
		c.lost, c.firstLoss = append(c.lost, rank), cmp.Or(c.firstLoss, err)
	}
	c.mu.Unlock()
	if !known {
		c.raise(err)
	}
}
