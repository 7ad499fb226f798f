package device

import (
	"errors"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/planning/algo"
)

// mostLaunches keeps one call well within the thousand or so operations that a stream can hold.
const mostLaunches = 192

// perThreadStream is one handle for another stream on each thread.
const perThreadStream = 2

// Settings are what a lane's device side needs to know of its group.
type Settings struct {
	Rank, Size int
	// SlotBytes and FirstCount are set by tests, for tiny tiles and counters that wrap.
	SlotBytes  int
	FirstCount uint32
	Log        *slog.Logger
	// Failed is the group's failure, if any.
	Failed func() error
}

// Path is how a call was enqueued.
type Path uint8

// The paths. The zero value is a call with no device buffer.
const (
	Staged   Path = iota + 1
	Direct        // which becomes Staged if some other rank runs the call on the host
	Captured      // into a graph: there is nothing to wait for
)

// Ticket identifies an enqueued call.
type Ticket struct {
	Path     Path
	number   uint32 // of its last launch
	launches int
}

// Queue is the device side of one VCI. The methods that call the driver must not run at the same
// time as each other; the rest belong to the thread that drives the VCI.
type Queue struct {
	Settings
	gpu    *GPU
	area   *area
	copier copier

	// The direct path. neighbours is nil in a group that can never take it.
	neighbours      []Neighbour
	mappings        []mapping
	refusal         error // why it cannot after all
	waited          bool
	bells           uintptr
	sharing         sharing
	lowered         map[loweredKey]*lowered
	latestKey       loweredKey
	latest          *lowered
	layout          call.Layout
	params          callParams
	kernel          cuda.Kernel
	blocks, threads int

	tickets  atomic.Uint32
	stream   uintptr // of the last eager call
	captures captures

	staging staging
}

// NewQueue takes a VCI's device and pinned memory. neighbours are all ranks of the group, or nil
// if it spans hosts. It calls the driver.
func NewQueue(gpu *GPU, s Settings, neighbours []Neighbour) (q *Queue, err error) {
	q = &Queue{Settings: s, gpu: gpu, lowered: map[loweredKey]*lowered{}}
	bytes := stagingAt
	if len(neighbours) > 0 && len(neighbours) <= MaxRanks {
		q.neighbours, bytes = neighbours, areaBytes
	}
	q.tickets.Store(s.FirstCount)
	if q.area, err = gpu.newArea(bytes); err == nil {
		err = q.copier.open(gpu, q.area.address, 2*windowBytes(s.Size), s.FirstCount)
	}
	if err == nil && q.neighbours != nil {
		err = gpu.initState(q.area.address+replayAt, s.FirstCount)
	}
	if err != nil {
		return nil, errors.Join(err, q.release())
	}
	if q.neighbours != nil {
		q.neighbours[s.Rank].board().publish(q.area)
	}
	return q, nil
}

// Route checks the stream and chooses the path of a call, which will be number seq. An error
// leaves the queue as it was. It calls the driver.
func (q *Queue) Route(c *call.Call, seq uint64) (Path, error) {
	capture, err := q.gpu.inspect(c.Stream)
	switch {
	case err != nil:
		return 0, err
	case capture != 0:
		return Captured, q.routeCapture(c, capture)
	case !c.OnHost() && q.connect(seq) && q.prepareDirect(c, false):
		return Direct, nil
	}
	return Staged, nil
}

// Admit numbers the launches of a routed call.
func (q *Queue) Admit(c *call.Call, path Path) Ticket {
	t := Ticket{Path: path, launches: 1}
	switch {
	case path == Captured:
		return t
	case path == Staged && !q.gpu.Info.MPS:
		// One for each window spares a GPU that other processes may be waiting for.
		t.launches = min(2+(c.In.Bytes()+c.Out.Bytes())/(algo.RoundBytes*3/4), mostLaunches)
	}
	t.number = q.tickets.Add(uint32(t.launches))
	return t
}

// Enqueue puts all of an admitted call on its stream. chain is the hash of the calls up to it.
// It calls the driver, and blocks while the stream's queue is full.
func (q *Queue) Enqueue(stream uintptr, t Ticket, chain uint64) error {
	q.params.key = uint32(chain) | 1 // never what fresh memory holds
	if t.Path == Captured {
		return q.capture(stream)
	}
	if before := t.number - uint32(t.launches); (stream != q.stream || stream == perThreadStream) && !q.copier.finished(before) {
		if err := q.gpu.WaitValue(stream, q.copier.doneAddress(), before); err != nil {
			return err
		}
	}
	q.stream = stream
	if t.Path == Direct {
		return q.launchDirect(stream, t.number)
	}
	return q.copier.launch(stream, t.number, t.launches)
}

// Order makes a stream wait for a call. It calls the driver.
func (q *Queue) Order(stream uintptr, t Ticket) error {
	if t.Path == Captured {
		return q.orderCapture(stream)
	}
	if q.copier.finished(t.number) {
		return nil
	}
	return q.gpu.WaitValue(stream, q.copier.doneAddress(), t.number)
}

// Watch looks at a Direct call, number seq, that is the VCI's oldest. If a rank has begun it on
// the host, the kernels cannot finish it, and the caller must go on as with a Staged call.
func (q *Queue) Watch(t Ticket, seq uint64) (finished, diverted bool) {
	if q.copier.finished(t.number) {
		q.copier.released = t.number
		q.copier.publish()
		q.neighbours[q.Rank].board().Direct.Store(seq)
		return true, false
	}
	for _, n := range q.neighbours {
		// A rank that has passed this call on the direct path said so before it went on.
		if board := n.board(); board.OnHost.Load() >= seq && board.Direct.Load() < seq {
			return false, true
		}
	}
	return false, false
}

// OddBlock reports a block of an uneven all_to_all whose sender gave it another length, in bytes.
func (q *Queue) OddBlock() (sender, sent, expected int, found bool) {
	s := q.copier.signals
	if sender = int(s.oddSender.Load()) - 1; sender < 0 {
		return 0, 0, 0, false
	}
	return sender, s.oddSent, s.oddExpected, true
}

// ReplayWait is zero unless a replayed call is waiting for a peer, and differs for each wait.
func (q *Queue) ReplayWait() uint32 { return q.copier.signals.replayWaits.Load() }

// Abort releases every stream that the queue has parked or will park. A kernel that is running gets
// a moment to leave, and one that starts later touches no buffer.
func (q *Queue) Abort() {
	q.copier.abort()
	q.ring(0)
	q.ring(1)
	q.copier.settle(q.tickets.Load(), abortWait)
}

func (q *Queue) ring(which int) {
	if q.neighbours != nil {
		q.neighbours[0].board().bells[which][q.Rank].Store(1)
	}
}

// Close frees the queue's memory and then calls freed, after which the boards are no longer
// needed. If a graph still holds the queue, both happen at some later Close. It calls
// the driver.
func (q *Queue) Close(patience time.Duration, freed func()) error {
	q.Abort()
	if !q.copier.settle(q.tickets.Load(), patience) {
		return fault.New(fault.ErrCUDA, "rank %d: %w", q.Rank, errStreamStuck)
	}
	defer releaseOrphans()
	if q.captures.holders != nil {
		adoptOrphan(q, freed)
		return nil
	}
	defer freed()
	return q.release()
}

func (q *Queue) release() (err error) {
	for _, m := range q.mappings {
		err = errors.Join(err, q.gpu.shut(m))
	}
	err = errors.Join(err, q.area.release())
	if q.bells != 0 {
		err = errors.Join(err, q.gpu.Unregister(q.neighbours[0]))
	}
	return errors.Join(err, q.gpu.unpin(q.copier.pinned), q.captures.release(q.gpu))
}
