package device

import (
	"errors"
	"time"
	"unsafe"

	"github.com/gompi/gompi/internal/base/fifo"
	"github.com/gompi/gompi/internal/data/buffer"
)

// copier is the host's side of kernels/serve.cuh.
//
// Callers enqueue numbered launches in advance, each behind a stream wait for its release. The
// driving thread posts commands and releases one launch for each batch, so that the GPU is free in
// between. The last launch in reserve is the anchor: it stays, and polls, until it is dismissed.
// So any number of launches is correct, and more only spare the GPU.
type copier struct {
	gpu     *GPU
	pinned  pinned
	signals *signals
	state   uintptr

	// These belong to the thread that drives the lane.
	backlog  fifo.Queue[command] // what the ring has no room for yet
	issued   uint32              // commands so far, the backlog included
	flushed  uint32              // issued, as of the last release
	released uint32
}

const signalBytes = (int(unsafe.Sizeof(signals{})) + 4095) &^ 4095

// open pins the signals and extra bytes after them. It calls the driver.
func (c *copier) open(gpu *GPU, state uintptr, extra int, origin uint32) (err error) {
	c.gpu, c.state = gpu, state
	if c.pinned, err = gpu.pin(signalBytes + extra); err != nil {
		return err
	}
	c.signals = (*signals)(unsafe.Pointer(&c.pinned.mem[0]))
	c.issued, c.flushed, c.released = origin, origin, origin
	c.signals.released.Store(origin)
	c.signals.posted.Store(origin)
	c.signals.done.Store(origin)
	for block := range c.signals.executed {
		c.signals.executed[block].Store(origin)
	}
	return gpu.initState(state, origin)
}

// extra is the pinned memory after the signals.
func (c *copier) extra() pinned {
	return pinned{c.pinned.mem[signalBytes:], c.pinned.address + uintptr(signalBytes)}
}

func (c *copier) doneAddress() uintptr { return c.pinned.address + unsafe.Offsetof(c.signals.done) }

// launch enqueues count launches that end with ticket last. It calls the driver.
func (c *copier) launch(stream uintptr, last uint32, count int) error {
	for ticket := last - uint32(count); ticket != last; {
		ticket++
		if err := c.gpu.WaitValue(stream, c.pinned.address+unsafe.Offsetof(c.signals.released), ticket); err != nil {
			return err
		}
		if err := c.launchNow(stream, ticket); err != nil {
			return err
		}
	}
	return nil
}

// launchNow enqueues a launch that does not wait for its release. It calls the driver.
func (c *copier) launchNow(stream uintptr, ticket uint32) error {
	params := copierParams{signals: c.pinned.address, state: c.state, ticket: ticket}
	return c.gpu.Launch(c.gpu.copier, copyBlocks, blockThreads, stream, unsafe.Pointer(&params))
}

// transfer posts copies between bytes of a device buffer at offset and the memory at address.
// It gives the mark at which they will have been made.
func (c *copier) transfer(b *buffer.Buffer, offset, bytes int, address uintptr, intoBuffer bool) uint32 {
	for bytes > 0 {
		user, n := b.Address(offset, bytes)
		if intoBuffer {
			c.post(command{to: user, from: address, bytes: n})
		} else {
			c.post(command{to: address, from: user, bytes: n})
		}
		offset, bytes, address = offset+n, bytes-n, address+uintptr(n)
	}
	return c.issued
}

func (c *copier) post(cmd command) {
	c.backlog.Push(cmd)
	c.issued++
}

// flush gets the posted commands going, with launches up to anchor. It must be called again
// while any are outstanding.
func (c *copier) flush(anchor uint32) {
	if c.flushed != c.issued && !reached(c.released, anchor) && c.finished(c.released) {
		if c.released++; c.released != anchor {
			c.post(command{through: c.released})
		}
		c.flushed = c.issued
	}
	c.publish()
}

// dismiss lets the launches up to ticket go once they have made the copies posted so far.
func (c *copier) dismiss(ticket uint32) {
	c.post(command{through: ticket})
	c.released, c.flushed = ticket, c.issued
	c.publish()
}

func (c *copier) publish() {
	if c.backlog.Len() > 0 {
		posted := c.signals.posted.Load()
		for ; c.backlog.Len() > 0 && (posted%64 != 0 || c.executed(posted+64-commandRing)); posted++ {
			c.signals.commands[posted%commandRing] = c.backlog.Pop()
		}
		c.signals.posted.Store(posted)
	}
	if c.signals.released.Load() != c.released {
		c.signals.released.Store(c.released)
	}
}

func (c *copier) executed(mark uint32) bool {
	for block := range c.signals.executed {
		if !reached(c.signals.executed[block].Load(), mark) {
			return false
		}
	}
	return true
}

func (c *copier) finished(ticket uint32) bool { return reached(c.signals.done.Load(), ticket) }

// abort makes every launch, present and future, leave at once. The lane must no longer be driven.
func (c *copier) abort() {
	c.signals.aborted.Store(1)
	c.signals.released.Store(c.released + 1<<30)
}

// abortWait is how long an abort waits for kernels, which may be behind the caller's own work.
const abortWait = 50 * time.Millisecond

// settle waits a while for the launches up to ticket.
func (c *copier) settle(ticket uint32, patience time.Duration) bool {
	for deadline := time.Now().Add(patience); !c.finished(ticket); time.Sleep(100 * time.Microsecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

var errStreamStuck = errors.New("a stream has not reached gompi's last kernel, so its staging was left allocated")
