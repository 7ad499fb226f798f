package device

import (
	"errors"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/fifo"
	"github.com/gompi/gompi/internal/data/call"
)

const (
	// MaxTransfers is the most sends and receives on device buffers that can be in flight.
	MaxTransfers = 4096
	// queuedLaunches is where transfers stop bringing launches of their own, so that posting one
	// never blocks on a full stream.
	queuedLaunches = 320
	launchBytes    = 2 << 20
	// Chunks carry messages: pinned ones to and from links, shared ones by CUDA IPC.
	pinnedChunks     = 16
	pinnedChunkBytes = 256 << 10
	sharedChunks     = 31
	sharedChunkBytes = 1 << 20
)

// Courier is the device side of the send/recv lane.
//
// Messages are matched by the host, in any order, so their copies cannot be put on a stream in
// advance. One copier on a stream of gompi's own serves all transfers instead. Each transfer has
// two flags in pinned memory: the caller's stream sets one when the buffer is ready, and waits for
// the other, which the host sets when the transfer has finished.
//
// With few hardware queues, launches in reserve would hold up the caller's streams, and with them
// the other half of an exchange. A running kernel does not. So then there is only the anchor, which
// starts at once and polls for as long as any transfer is in flight.
type Courier struct {
	Settings
	gpu    *GPU
	area   *area
	copier copier
	stream uintptr
	flags  *[MaxTransfers]flags

	neighbours []Neighbour // by rank; nil on other hosts
	mapped     []atomic.Uintptr
	mappings   []mapping
	tried      []bool

	mu      sync.Mutex // never held across a call of the driver
	free    []int32
	serial  uint32
	tickets uint32
	anchors fifo.Queue[uint32]

	// Outgoing, Incoming and Shared belong to the thread that drives the lane.
	Outgoing, Incoming, Shared Pool
}

type flags struct{ ready, done atomic.Uint32 }

// Transfer is the device side of one send or receive.
type Transfer struct {
	index    int32
	serial   uint32
	ticket   uint32
	launches int
}

// NewCourier takes the lane's device and pinned memory. It calls the driver.
func NewCourier(gpu *GPU, s Settings, neighbours []Neighbour, tile int) (c *Courier, err error) {
	c = &Courier{Settings: s, gpu: gpu, neighbours: neighbours, serial: s.FirstCount, tickets: s.FirstCount}
	c.mapped, c.tried = make([]atomic.Uintptr, s.Size), make([]bool, s.Size)
	const poolBytes, flagBytes = pinnedChunks * pinnedChunkBytes, int(unsafe.Sizeof(*c.flags))
	if c.area, err = gpu.newArea(stagingAt + sharedChunks*sharedChunkBytes); err == nil {
		err = c.copier.open(gpu, c.area.address, flagBytes+2*poolBytes, s.FirstCount)
	}
	if err == nil {
		c.stream, err = gpu.NewStream()
	}
	if err != nil {
		return nil, errors.Join(err, c.release())
	}
	extra, shared := c.copier.extra(), sharedChunkBytes
	if s.SlotBytes > 0 {
		shared = min(shared, 2*s.SlotBytes)
	}
	c.flags = (*[MaxTransfers]flags)(unsafe.Pointer(&extra.mem[0]))
	c.Outgoing = newPool(extra.mem[flagBytes:], extra.address+uintptr(flagBytes), pinnedChunks, min(tile, pinnedChunkBytes))
	c.Incoming = newPool(extra.mem[flagBytes+poolBytes:], extra.address+uintptr(flagBytes+poolBytes), pinnedChunks, min(tile, pinnedChunkBytes))
	c.Shared = newPool(nil, c.area.address+stagingAt, sharedChunks, shared)
	for index := range int32(MaxTransfers) {
		c.free = append(c.free, index)
	}
	neighbours[s.Rank].board().publish(c.area)
	return c, nil
}

// Admit checks a send or receive and reserves what it needs. An error leaves the courier as it
// was. It calls the driver.
func (c *Courier) Admit(request *call.Call) (Transfer, error) {
	capture, err := c.gpu.inspect(request.Stream)
	if err == nil && capture != 0 {
		err = fault.Argumentf("%v cannot be captured in a CUDA graph, since the host matches messages", request.Kind)
	}
	if err != nil {
		return Transfer{}, err
	}
	c.mapSenders(request.Peer)
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.free) == 0 {
		return Transfer{}, fault.Argumentf("%d sends and receives on device buffers are in flight, which is the limit", MaxTransfers)
	}
	c.serial++
	t := Transfer{index: c.free[len(c.free)-1], serial: c.serial}
	c.free = c.free[:len(c.free)-1]
	c.flags[t.index].ready.Store(t.serial - 1)
	c.flags[t.index].done.Store(t.serial - 1)
	if !c.gpu.Info.FewQueues {
		t.launches = min(2+request.Bytes()/launchBytes, mostLaunches/4, queuedLaunches-int(c.tickets-c.copier.signals.done.Load()))
	}
	if t.launches = max(t.launches, 0); t.launches == 0 && c.anchors.Len() == 0 {
		t.launches = 1
	}
	if t.launches > 0 {
		c.tickets += uint32(t.launches)
		c.anchors.Push(c.tickets)
	}
	t.ticket = c.tickets
	return t, nil
}

// mapSenders maps the shared chunks of a peer, or with call.AnyRank of all, where they are offered.
func (c *Courier) mapSenders(peer int) {
	first, end := peer, peer+1
	if peer == call.AnyRank {
		first, end = 0, c.Size
	}
	for rank := first; rank < end; rank++ {
		if n := c.neighbours[rank]; n != nil && !c.tried[rank] && n.board().offer.Load() == offerMade {
			c.tried[rank] = true
			m, err := c.gpu.open(n)
			if err != nil {
				c.Log.Warn("messages will go through pinned host memory", "peer", rank, "cause", err)
				continue
			}
			c.mappings = append(c.mappings, m)
			c.mapped[rank].Store(m.address)
		}
	}
}

// Enqueue puts an admitted transfer after what is on the stream. It calls the driver.
func (c *Courier) Enqueue(stream uintptr, t Transfer) error {
	if err := c.gpu.WriteValue(stream, c.flagAddress(t), t.serial); err != nil {
		return err
	}
	if c.gpu.Info.FewQueues && t.launches > 0 {
		return c.copier.launchNow(c.stream, t.ticket)
	}
	return c.copier.launch(c.stream, t.ticket, t.launches)
}

// Order makes a stream wait for a transfer. It calls the driver.
func (c *Courier) Order(stream uintptr, t Transfer) error {
	return c.gpu.WaitValue(stream, c.flagAddress(t)+unsafe.Offsetof(c.flags[0].done), t.serial)
}

func (c *Courier) flagAddress(t Transfer) uintptr {
	return c.copier.extra().address + uintptr(t.index)*unsafe.Sizeof(flags{})
}

// Ready reports whether the caller's stream has reached the transfer.
func (c *Courier) Ready(t Transfer) bool { return c.flags[t.index].ready.Load() == t.serial }

// Finish releases the streams that wait for a transfer, which must have been Ready.
func (c *Courier) Finish(t Transfer) {
	c.flags[t.index].done.Store(t.serial)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.free = append(c.free, t.index)
	if c.anchors.Len() > MaxTransfers-len(c.free) {
		c.copier.dismiss(c.anchors.Pop())
	}
}

// Flush gets the posted copies going. It must be called again while any are outstanding.
func (c *Courier) Flush() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.anchors.Len() > 0 {
		c.copier.flush(c.anchors.First())
	} else {
		c.copier.publish()
	}
}

// Abort stops the copier and releases every stream that waits, or will wait, for a transfer.
func (c *Courier) Abort() {
	c.copier.abort()
	c.mu.Lock()
	serial, tickets := c.serial, c.tickets
	c.mu.Unlock()
	c.copier.settle(tickets, abortWait) // so that it has let go of the buffers
	for index := range c.flags {
		c.flags[index].done.Store(serial + 1<<30)
	}
}

// Close frees the courier's memory. It calls the driver.
func (c *Courier) Close(patience time.Duration) error {
	c.Abort()
	if !c.copier.settle(c.tickets, patience) {
		return fault.New(fault.ErrCUDA, "rank %d: %w", c.Rank, errStreamStuck)
	}
	return c.release()
}

func (c *Courier) release() (err error) {
	for _, m := range c.mappings {
		err = errors.Join(err, c.gpu.shut(m))
	}
	if c.stream != 0 {
		err = errors.Join(err, c.gpu.DestroyStream(c.stream))
	}
	return errors.Join(err, c.area.release(), c.gpu.unpin(c.copier.pinned))
}
