// Package p2p is tagged send and receive, on a lane of its own.
//
// A sender announces its messages to a peer in the order posted, and the receiver matches them in
// that order. A small message is eager: its data follows at once, against credit that bounds what
// the receiver may have to keep. Any other waits until the receiver has matched it and says so.
//
//	sender                         receiver
//	                           ←   invite (only between hosts: see invite.go)
//	start (tag, type, length)  →
//	                           ←   clear (may be by CUDA IPC), or refuse
//	data, or shared (a chunk)  →
//	                           ←   giveBack (the chunk), credit
//	                           ←   received (only for a synchronous send)
//	finish (no more starts)    →
//
// So no message ever waits in a link for a receive, and none can hold up another.
package p2p

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/fifo"
	"github.com/gompi/gompi/internal/base/list"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec/device/sendrecv"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/linkset"
	"github.com/gompi/gompi/work"
)

// The kinds of frame.
const (
	frameStart = iota + 1
	frameEager
	frameClear
	frameClearShared
	frameRefuse
	frameData
	frameShared
	frameGiveBack
	frameCredit
	frameFinish
	frameInvite
	frameReceived
)

// The flags in the Slot of a message's first frame.
const (
	flagInvited     = 1 << iota // The message uses an invitation.
	flagSynchronous             // Its sender waits to hear that it has been received.
)

const (
	eagerBytes = 64 << 10
	// earlyBytes is the credit of all peers together, and messageCost what an empty message takes.
	earlyBytes  = 8 << 20
	leastCredit = 4 << 10
	messageCost = 128
	// leastTile is where cutting a message finer stops paying.
	leastTile = 32 << 10
	// visitFrames bounds one Advance for each peer and direction.
	visitFrames = 8
)

// Transfer is one send, receive or probe.
type Transfer struct {
	call.Call
	VCI int
	// Work, if set, is finished with Result. Either way Done is set last.
	Work   *work.Work
	Result work.Result
	Done   atomic.Bool
	// An Awaited transfer can time out. Any other can only while someone waits for its Work.
	Awaited bool
	Began   time.Time // It is set only when tracing.
	Device  sendrecv.Transfer

	onDevice bool
	id       uint32
	total    int      // The bytes of the message.
	loaded   int      // The bytes of it that are on their way, to a link or to a device.
	moved    int      // The bytes of it that have got there.
	shared   bool     // It goes by CUDA IPC.
	halfDone bool     // A synchronous send has all gone, or has been received, but not both.
	message  *message // The message that a receive has matched.

	unfinished, posted list.Node[*Transfer]
	serial             uint64 // A receive's place in the order of posting.

	// Overdue keeps these.
	quietSince time.Time
	quietAt    int
	lookedAt   time.Time
	wasAwaited bool
	waited     time.Duration // It has been awaited for this long since it last moved.
}

// Engine is the lane's state. Only the thread that drives the lane may use it.
type Engine struct {
	// Device is set before the first transfer with a device buffer is posted.
	Device *sendrecv.Transfers
	// Pending is the number of unfinished transfers.
	Pending int

	links    *linkset.Set
	tile     int
	credit   int
	finished func(*Transfer)

	peers    []*peer // It is indexed by rank, and an entry is made on first need.
	known    []*peer
	arrivals uint32

	unfinished list.List[*Transfer]
	posted     postedReceives // These are the receives and the matched probes.
	probes     postedReceives // These see a message only if none of posted takes it.
	anyRank    int            // So many of both take any sender.
	early      earlyMessages
	claimed    claimedMessages
	matched    fifo.Queue[*Transfer] // These receives wait for their stream or their eager data.
	stores     fifo.Queue[copying]
	onDevice   int
	closing    bool

	spareTransfers []*Transfer
	spareMessages  []*message
	moved          bool
	err            error
}

// New makes an engine that sends tiles of at most tile bytes, and calls finished for each transfer.
func New(f *linkset.Set, tile int, finished func(*Transfer)) *Engine {
	e := &Engine{links: f, tile: tile, credit: max(earlyBytes/f.Size, leastCredit), finished: finished, peers: make([]*peer, f.Size)}
	for rank := range f.Size {
		if f.Local(rank) != nil {
			e.peer(rank)
		}
	}
	return e
}

// Prepare makes a transfer for the caller to complete and Post.
func (e *Engine) Prepare(c *call.Call, vci int) *Transfer {
	t := take(&e.spareTransfers)
	t.Call, t.VCI, t.total, t.onDevice = *c, vci, c.In.Bytes(), c.OnDevice()
	return t
}

// Recycle takes back a finished transfer to which nothing refers.
func (e *Engine) Recycle(t *Transfer) {
	*t = Transfer{}
	e.spareTransfers = append(e.spareTransfers, t)
}

func take[T any](spares *[]*T) *T {
	last := len(*spares) - 1
	if last < 0 {
		return new(T)
	}
	spare := (*spares)[last]
	*spares = (*spares)[:last]
	return spare
}

// Post starts a transfer. A small one may finish at once.
func (e *Engine) Post(t *Transfer) {
	e.Pending++
	e.unfinished.Push(&t.unfinished, t)
	if t.onDevice {
		e.onDevice++
	}
	if !t.Kind.Sends() {
		e.postReceive(t)
	} else if p := e.peer(t.Peer); p.gone != nil {
		e.fail(p.gone)
		p.unannounced.Push(t)
	} else {
		if !p.local && p.link != nil && t.total > eagerBytes {
			e.read(p) // An invitation may have arrived.
		}
		p.unannounced.Push(t)
		e.write(p)
	}
}

// Advance does what can be done without waiting. With drain it also reads the connections from
// which nothing is expected. After an error it does nothing more.
func (e *Engine) Advance(drain bool) (moved bool, err error) {
	e.moved = e.links.Poll()
	e.addConnected()
	for _, p := range e.known {
		if e.err == nil && (p.local || drain || e.expects(p)) {
			e.read(p)
		}
	}
	if e.err == nil {
		e.advanceReceives()
	}
	for _, p := range e.known {
		if e.err == nil && p.hasOutput() {
			e.write(p)
		}
	}
	if e.onDevice > 0 {
		e.Device.Flush()
	}
	return e.moved, e.err
}

// addConnected makes peers of the ranks that have connected.
func (e *Engine) addConnected() {
	if arrivals := e.links.Arrivals(); arrivals != e.arrivals {
		e.arrivals = arrivals
		for rank := range e.peers {
			if e.links.Existing(rank) != nil {
				e.peer(rank)
			}
		}
	}
}

// Busy reports whether Advance has anything to look after.
func (e *Engine) Busy() bool {
	if e.Pending > 0 || e.err != nil || !e.links.Flushed() {
		return true
	}
	for _, p := range e.known {
		if p.hasOutput() || e.closing && p.lent > 0 {
			return true
		}
	}
	return false
}

// Watch prepares a sleep that ends when Advance might do something.
func (e *Engine) Watch(w *link.Watch) {
	e.links.Watch(w)
	if e.onDevice > 0 {
		w.Within(0)
	}
	blocked := slices.ContainsFunc(e.known, func(p *peer) bool { return p.local && p.blocked })
	for _, p := range e.known {
		if remote := e.links.Existing(p.rank); remote != nil && (e.expects(p) || p.hasOutput()) {
			remote.Watch(w, true)
		} else if blocked && p.local && e.links.Local(p.rank).Unread() {
			e.links.Local(p.rank).Bell().Ring() // It holds slots, and may have no reason to look.
		}
	}
}

func (e *Engine) expects(p *peer) bool { return p.needed() || p.receives+p.lent+e.anyRank > 0 }

func (e *Engine) finish(t *Transfer, err error) {
	if t.Done.Load() {
		return
	}
	t.Result.Err = err
	e.Pending--
	e.unfinished.Remove(&t.unfinished)
	if t.onDevice && e.err == nil {
		e.onDevice--
		e.Device.Finish(t.Device)
		e.Device.Flush()
	}
	e.moved = true
	e.finished(t)
	t.Done.Store(true)
}

func (e *Engine) fail(err error) {
	if e.err == nil {
		e.err = err
	}
}

// Fail ends every transfer with err.
func (e *Engine) Fail(err error) {
	e.err = err
	if e.Device != nil {
		e.Device.Abort()
	}
	for t := range e.unfinished.All() {
		e.finish(t, err)
	}
}

// FinishLatePeers sends the finish frame to ranks that connected in the last moments of a close.
func (e *Engine) FinishLatePeers() {
	e.addConnected()
	for _, p := range e.known {
		if p.finishing && p.link != nil && !p.sending() {
			e.transmit(p, link.Header{Kind: frameFinish}, nil, copying{})
		}
	}
}

// Close gives up the receives into host memory that have no message, refuses the messages that
// have no receive, and tells the peers that no more will come. The rest goes on until Busy is false.
func (e *Engine) Close() {
	e.closing = true
	e.dropReceives(func(t *Transfer) error {
		if t.onDevice {
			return nil
		}
		return fault.New(fault.ErrClosed, "rank %d closed the group before any message matched its %s", e.links.Rank, t)
	})
	for m := range e.early.all.All() {
		e.early.remove(m)
		e.refuse(m)
	}
	for _, m := range e.claimed.byClaim {
		e.refuse(m)
	}
	clear(e.claimed.byClaim)
	for t := range e.unfinished.All() {
		t.Awaited = true
	}
	for _, p := range e.known {
		p.finishing = true
	}
}
