package backend

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-multierror"
	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/exec/p2p"
)

// devicePatience is how long Close waits for device memory to be freed, which goes on without it
// after that. The driver frees nothing while any stream of the process is parked.
const devicePatience = 2 * time.Second

func (c *communicator) close() (err error) {
	c.closed.Do(func() {
		refusal := c.refusal()
		c.drain(refusal)
		c.failing.Lock()
		if err = c.err(); err == nil {
			c.halt(refusal)
		} else if !c.owesReport(err) {
			err = nil
		}
		c.failing.Unlock()
		if leftover := c.teardown(); err == nil {
			err = leftover
		}
	})
	return err
}

// owesReport says whether Close returns the group's failure. It needs failing.
func (c *communicator) owesReport(failure error) bool {
	switch {
	case c.aborted:
		return false
	case c.struckStream.Load():
		return true // the stream has gone on with garbage, whoever else was told
	case c.reported.Load():
		return false
	}
	// The loss of a rank that no call needed has harmed nothing.
	return c.struck.Load() || !errors.Is(failure, fault.ErrPeerLost)
}

func (c *communicator) refusal() error {
	return fault.New(fault.ErrClosed, "rank %d has closed the group", c.rank)
}

// drain refuses new calls, and waits until those in flight have finished or the group has failed.
func (c *communicator) drain(refusal error) {
	for _, v := range c.vcis {
		v.mu.Lock()
		if v.refusal == nil {
			v.refusal = refusal
		}
		v.mu.Unlock()
	}
	c.transfers.with(func(e *p2p.Engine) {
		c.transfers.refusal = refusal
		e.Close()
	})
	if c.err() != nil {
		return
	}
	last := c.record(2 * statusDepth)
	c.tell(&control.Message{Closing: &last})
	for _, l := range c.lanes {
		c.driveUntil(l, doPatience, func() bool { return !l.engine.busy() })
	}
	idle := time.Now()
	for pause := 50 * time.Microsecond; c.err() == nil; pause = min(2*pause, longestNap) {
		if c.hasCalls() {
			idle = time.Now() // the watchdog times these out
		} else if !c.undelivered() && !c.transfers.busy() {
			// A call that only sends can be wrong and yet finish before the next patrol.
			if err := c.checkClosing(); err != nil {
				c.fail(err, nil)
			}
			return
		} else if time.Since(idle) > c.timeout() {
			c.fail(fault.New(fault.ErrTimeout, "rank %d timed out after %v closing the group: a peer has not taken what was sent to it", c.rank, c.timeout()), nil)
		}
		time.Sleep(pause)
	}
}

func (c *communicator) hasCalls() (transfers bool) {
	c.transfers.with(func(e *p2p.Engine) { transfers = e.Pending > 0 })
	return transfers || slices.ContainsFunc(c.vcis, (*vci).busy)
}

func (c *communicator) undelivered() bool {
	return slices.ContainsFunc(c.lanes, func(l *lane) bool { return l.fabric.Undelivered() })
}

// teardown releases everything. The group has been halted.
func (c *communicator) teardown() error {
	if c.withdraw != nil {
		c.withdraw()
	}
	c.stopped.Store(true)
	c.cancel()
	var failure string
	if err := c.err(); !errors.Is(err, fault.ErrClosed) {
		failure = fault.Text(err)
	}
	c.board.Close(c.graveyard, failure)
	c.tell(&control.Message{Closed: true}) // after a failure too, or a shrink would take this rank for dead
	c.mu.Lock()
	c.tornDown = true
	c.mu.Unlock()
	if c.segments[c.local[c.rank]] != nil {
		c.bell.Ring()
	}
	var errs *multierror.Error
	for _, n := range c.neighbours {
		errs = multierror.Append(errs, n.channel.Close())
	}
	c.tasks.Wait()
	if failure == "" {
		c.transfers.farewell()
	}
	for _, l := range c.lanes {
		errs = multierror.Append(errs, l.fabric.Close())
	}
	if c.memfd >= 0 {
		errs = multierror.Append(errs, unix.Close(c.memfd))
	}
	if c.trace != nil {
		errs = multierror.Append(errs, c.trace.Close())
	}
	c.family.leave()
	c.node.Release()
	freed := make(chan error, 1)
	go func() { freed <- c.freeMemory() }()
	select {
	case err := <-freed:
		errs = multierror.Append(errs, err)
	case <-time.After(devicePatience):
		c.log.Warn("device memory will be freed once the streams of this process have caught up")
	}
	if errs.ErrorOrNil() == nil {
		return nil
	}
	return fault.New(fault.ErrSystem, "rank %d could not release all of the group: %w", c.rank, errs)
}

// freeMemory frees the lanes' device sides, and then the segments, in which their boards lie.
func (c *communicator) freeMemory() (err error) {
	var holders atomic.Int32
	release := func() {
		if holders.Add(-1) > 0 {
			return
		}
		for _, segment := range c.segments {
			if segment != nil {
				segment.Close()
			}
		}
	}
	holders.Add(1)
	defer release()
	for _, v := range c.vcis {
		v.enqueue.Lock()
		if queue := v.queue.Swap(nil); queue != nil {
			holders.Add(1)
			err = errors.Join(err, queue.Close(c.timeout(), release))
		}
		v.enqueue.Unlock()
	}
	l := c.transfers
	l.enqueue.Lock()
	defer l.enqueue.Unlock()
	if l.courier != nil {
		err = errors.Join(err, l.courier.Close(c.timeout()))
	}
	return err
}
