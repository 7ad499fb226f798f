package backend

import (
	"cmp"
	"errors"
	"runtime/debug"
	"sync/atomic"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec/device/sendrecv"
	"github.com/gompi/gompi/internal/exec/p2p"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/work"
)

// transferLane carries the sends and receives of all VCIs.
type transferLane struct {
	lane
	c      *communicator
	device *sendrecv.Transfers // enqueue guards it.
	active atomic.Bool         // It is p2p.Busy as of the last visit.

	// These are guarded by drive.
	p2p          *p2p.Engine
	refusal      error
	count, bytes uint64
}

func newTransferLane(c *communicator, index int) *transferLane {
	l := &transferLane{c: c}
	l.init(c, l, index)
	return l
}

// open is not left to the first call, since messages may arrive before it.
func (l *transferLane) open() error {
	l.drive.Lock()
	defer l.drive.Unlock()
	err := l.c.memory.openLane(&l.lane)
	if err == nil {
		l.p2p = p2p.New(l.links, l.c.memory.geometry.SlotBytes, l.retire)
	}
	return err
}

func (l *transferLane) admit(request *call.Call) error {
	switch refusal := cmp.Or(l.refusal, l.c.health.Err()); {
	case refusal != nil:
		l.c.health.NoteReported()
		return refusal
	case l.p2p.Pending >= MaxPending:
		return fault.Argumentf("rank %d has %d unfinished sends and receives, which is the limit; wait for some", l.c.rank, MaxPending)
	}
	return l.p2p.CheckClaim(request)
}

// submit posts a transfer, which finishes w if that is not nil.
func (l *transferLane) submit(request *call.Call, vci int, w *work.Work, onDevice sendrecv.Transfer) (t *p2p.Transfer, err error) {
	l.lockDrive()
	defer l.c.driver.leave(&l.lane, debug.SetPanicOnFault(true))
	defer l.noteActivity()
	if err := l.admit(request); err != nil {
		return nil, err
	}
	return l.post(request, vci, w, onDevice), nil
}

// post hands an admitted transfer to the engine. It needs drive.
func (l *transferLane) post(request *call.Call, vci int, w *work.Work, onDevice sendrecv.Transfer) *p2p.Transfer {
	t := l.p2p.Prepare(request, vci)
	t.Work, t.Device, t.Awaited = w, onDevice, w == nil || request.OnDevice()
	if l.c.trace != nil {
		t.Began = time.Now()
	}
	l.p2p.Post(t)
	return t
}

func (l *transferLane) noteActivity() {
	if busy := l.working() && l.p2p.Busy(); busy != l.active.Load() {
		l.active.Store(busy)
	}
}

func (l *transferLane) working() bool { return l.p2p != nil && l.c.health.Err() == nil }

// submitToStream posts a transfer with a device buffer, or adds it to the graph that its stream is
// capturing. The stream waits for it unless it has an owner.
func (l *transferLane) submitToStream(request *call.Call, vci int, owner *transfer) error {
	l.enqueue.Lock()
	defer l.enqueue.Unlock()
	l.lockDrive()
	err := l.admit(request)
	l.drive.Unlock()
	if err == nil {
		err = l.openDevice(request)
	}
	if err != nil {
		return err
	}
	stream, err := l.c.device.gpu.Load().Inspect(request.Stream)
	if err != nil {
		return l.c.about(request, err)
	} else if stream.Capture != 0 {
		return l.c.about(request, l.capture(request, vci, stream, owner))
	}
	onDevice, err := l.device.Admit(request)
	if err != nil {
		return l.c.about(request, err)
	}
	var w *work.Work
	if owner != nil {
		w = owner.work
	}
	// From here on the launches must be enqueued whatever happens, since Close waits for them.
	t, refusal := l.submit(request, vci, w, onDevice)
	l.c.driver.wake(napping)
	if err = l.device.Enqueue(request.Stream, onDevice); owner != nil {
		owner.Transfer = t
	} else if err == nil && refusal == nil {
		err = l.order(request.Stream, t)
	}
	if err != nil {
		return l.c.health.FailAndReport(l.c.about(request, err))
	} else if errors.Is(refusal, fault.ErrArgument) {
		// Another thread has just taken the claim or the last place. Only a failure releases the stream.
		return l.c.health.FailAndReport(fault.New(fault.ErrAborted, "%s", fault.Text(refusal)))
	}
	return refusal
}

// order makes a stream wait for a transfer. It needs enqueue. Where the caller has to wait instead,
// other threads may post transfers meanwhile.
func (l *transferLane) order(stream uintptr, t *p2p.Transfer) error {
	if !l.device.WaitsOnHost() {
		return l.device.Order(stream, t.Device)
	}
	l.enqueue.Unlock()
	defer l.enqueue.Lock()
	for !t.Done.Load() {
		time.Sleep(shortestNap)
	}
	return nil
}

func (l *transferLane) openDevice(request *call.Call) error {
	g, err := l.c.device.check(request)
	if err != nil || l.device != nil {
		return l.c.about(request, err)
	}
	if l.device, err = sendrecv.New(l.c.deviceLane(g, &l.lane), l.c.memory.geometry.SlotBytes); err != nil {
		return l.c.about(request, err)
	}
	l.drive.Lock()
	defer l.drive.Unlock()
	l.p2p.Device = l.device
	return l.admit(request)
}

// conclude ends a caller's hold on a transfer that was submitted without a Work. If it has yet to
// finish, it finishes the Work that follow makes.
func (l *transferLane) conclude(t *p2p.Transfer, follow func() *work.Work) (*work.Work, error) {
	l.drive.Lock()
	defer l.drive.Unlock()
	if !t.Done.Load() {
		t.Work = follow()
		return t.Work, nil
	}
	err := t.Result.Err
	if l.p2p.Recycle(t); err != nil {
		l.c.health.NoteReported()
	}
	return nil, err
}

func (l *transferLane) retire(t *p2p.Transfer) {
	if t.Result.Err == nil {
		l.count, l.bytes = l.count+1, l.bytes+uint64(t.Bytes())
	} else if l.c.health.Err() != nil {
		l.c.health.NoteFailedCall(t.OnDevice())
	}
	if l.c.trace != nil {
		l.c.trace.Span("send/recv", t.Kind.String(), t.Began, time.Now(), l.count, t.Bytes(), "")
	}
	if t.Work != nil {
		work.Finish(t.Work, t.Result)
	}
}

func (l *transferLane) busy() bool { return l.active.Load() }

func (l *transferLane) advance(drain bool) (moved, eager bool, err error) {
	polled := l.polled.Load()
	if polled {
		l.takeReplay()
	}
	moved, err = l.p2p.Advance(drain)
	l.noteActivity()
	return moved, l.p2p.Pending > 0 || polled, err
}

func (l *transferLane) prepareSleep(w *link.Watch) {
	if l.p2p.Watch(w); l.polled.Load() {
		w.Within(0)
	}
}

func (l *transferLane) fail(err error) {
	if l.refusal = err; l.p2p != nil {
		l.p2p.Fail(err)
	}
	l.active.Store(false)
	l.polled.Store(false)
}

// finishLatePeers ends an orderly close, once no more connections can come.
func (l *transferLane) finishLatePeers() {
	l.drive.Lock()
	defer l.drive.Unlock()
	if l.p2p != nil {
		l.p2p.FinishLatePeers()
	}
}

// with runs f on the engine, unless the group has failed or is not open yet.
func (l *transferLane) with(f func(*p2p.Engine)) {
	l.drive.Lock()
	defer l.drive.Unlock()
	defer l.noteActivity()
	if l.working() {
		f(l.p2p)
	}
}
