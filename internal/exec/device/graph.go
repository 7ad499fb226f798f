package device

import (
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/nvidia/cuda"
)

// captureWait is how long a VCI's first call waits for the other ranks if it is being captured,
// which leaves it no other path.
const captureWait = 10 * time.Second

// captures is what a queue keeps for CUDA graphs.
type captures struct {
	holders *cuda.Holders
	event   uintptr // follows the last captured call
	current uint64  // the capture of the call being enqueued
	last    uint64  // and of the one before
	stream  uintptr
}

func (q *Queue) routeCapture(c *call.Call, capture uint64) error {
	q.awaitOffers(captureWait, math.MaxUint64)
	err := q.mapAll()
	switch {
	case err != nil:
	case c.OnHost():
		err = errors.New("one of its buffers is in host memory")
	case !q.prepareDirect(c, true):
		err = errors.New("its buffers have too many parts")
	}
	if err != nil {
		return fault.Argumentf("%v cannot be captured in a CUDA graph: %w", c.Kind, err)
	}
	if q.captures.holders == nil {
		if q.captures.event, err = q.gpu.NewEvent(); err != nil {
			return err
		}
		q.captures.holders = cuda.NewHolders()
	}
	q.captures.current = capture
	return nil
}

// capture adds the prepared call to the graph, after the VCI's earlier calls in it.
func (q *Queue) capture(stream uintptr) (err error) {
	c := &q.captures
	if c.current != c.last {
		err = q.gpu.KeepForGraph(stream, c.holders)
	} else if stream != c.stream {
		err = q.gpu.WaitEvent(stream, c.event)
	}
	if err == nil {
		err = q.launchDirect(stream, 0)
	}
	if err != nil {
		return err
	}
	c.last, c.stream = c.current, stream
	return q.gpu.Record(stream, c.event)
}

func (q *Queue) orderCapture(stream uintptr) error {
	capture, err := q.gpu.Capturing(stream)
	if err != nil || capture != q.captures.last || stream == q.captures.stream {
		return err
	}
	return q.gpu.WaitEvent(stream, q.captures.event)
}

func (c *captures) release(gpu *GPU) error {
	if c.holders == nil {
		return nil
	}
	c.holders.Free()
	return gpu.DestroyEvent(c.event)
}

// orphans are closed queues whose memory a graph may still use. A replay of it does nothing.
var orphans struct {
	sync.Mutex
	list []orphan
}

type orphan struct {
	queue *Queue
	freed func()
}

func adoptOrphan(q *Queue, freed func()) {
	orphans.Lock()
	defer orphans.Unlock()
	orphans.list = append(orphans.list, orphan{q, freed})
}

// releaseOrphans frees those whose graphs are gone. The driver may not be called from the
// destructor that says so, which is why this waits for the next Close.
func releaseOrphans() {
	orphans.Lock()
	defer orphans.Unlock()
	orphans.list = slices.DeleteFunc(orphans.list, func(o orphan) bool {
		if o.queue.captures.holders.Count() > 0 {
			return false
		}
		if err := o.queue.release(); err != nil {
			o.queue.Log.Warn("cannot free the staging of a destroyed graph", "error", err)
		}
		o.freed()
		return true
	})
}
