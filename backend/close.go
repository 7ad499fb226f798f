package backend

import (
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-multierror"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/exec/device/gpu"
	"github.com/gompi/gompi/internal/exec/p2p"
)

// devicePatience is how long Close waits for device memory to be freed, which goes on without it
// after that. The driver frees nothing while any stream of the process is parked.
const devicePatience = 2 * time.Second

func (c *communicator) close() (err error) {
	c.closed.Do(func() {
		refusal := c.refusal()
		c.drain(refusal)
		err = c.health.Close(refusal)
		if leftover := c.teardown(); err == nil {
			err = leftover
		}
	})
	return err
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
	if c.health.Err() != nil {
		return
	}
	c.health.AnnounceClosing()
	for _, l := range c.driver.lanes {
		c.driver.driveUntil(l, doPatience, func() bool { return !l.engine.busy() })
	}
	lastCall := time.Now()
	for pause := 50 * time.Microsecond; c.health.Err() == nil; pause = min(2*pause, longestNap) {
		if c.hasCalls() {
			lastCall = time.Now() // The watchdog times these out.
		} else if !slices.ContainsFunc(c.driver.lanes, (*lane).undelivered) && !c.transfers.busy() {
			// A call that only sends can be wrong and yet finish before the watchdog's next check.
			if err := c.health.CheckClosing(); err != nil {
				c.health.Fail(err)
			}
			return
		} else if time.Since(lastCall) > c.currentTimeout() {
			c.health.Fail(fault.New(fault.ErrTimeout, "rank %d timed out after %v closing the group: a peer has not taken what was sent to it", c.rank, c.currentTimeout()))
		}
		time.Sleep(pause)
	}
}

func (c *communicator) hasCalls() (transfers bool) {
	c.transfers.with(func(e *p2p.Engine) { transfers = e.Pending > 0 })
	return transfers || slices.ContainsFunc(c.vcis, (*vci).busy)
}

// teardown releases everything. The group has been halted.
func (c *communicator) teardown() error {
	if c.unpublish != nil {
		c.unpublish()
	}
	c.tasks.Stop()
	c.driver.stop()
	var failure *control.Failure
	if err := c.health.Err(); !errors.Is(err, fault.ErrClosed) {
		failure = control.NewFailure(err)
	}
	c.connections.connector.Close(c.family.closedGroups, failure)
	errs := multierror.Append(nil, c.health.Disconnect())
	c.tasks.Wait()
	if failure == nil {
		c.transfers.finishLatePeers()
	}
	for _, l := range c.driver.lanes {
		errs = multierror.Append(errs, l.links.Close())
	}
	c.memory.closeDescriptor()
	if c.trace != nil {
		errs = multierror.Append(errs, c.trace.Close())
	}
	c.family.leave(c)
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

// freeMemory frees the lanes' device sides, and then the segments, which those use.
func (c *communicator) freeMemory() (err error) {
	var holders atomic.Int32
	release := func() {
		if holders.Add(-1) == 0 {
			c.memory.unmap()
		}
	}
	holders.Add(1)
	defer release()
	for _, v := range c.vcis {
		v.enqueue.Lock()
		if queue := v.queue.Swap(nil); queue != nil {
			holders.Add(1)
			err = errors.Join(err, queue.Close(c.currentTimeout(), release))
		}
		v.enqueue.Unlock()
	}
	l := c.transfers
	l.enqueue.Lock()
	if l.device != nil {
		holders.Add(1)
		err = errors.Join(err, l.device.Close(c.currentTimeout(), release))
	}
	l.enqueue.Unlock()
	if c.device.gpu.Load() == nil {
		return err
	}
	_, freeErr := gpu.FreeRetired()
	return errors.Join(err, freeErr)
}
