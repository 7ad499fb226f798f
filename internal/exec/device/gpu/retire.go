package gpu

import (
	"errors"
	"sync"
	"time"
)

// unmapWait is how long a closing rank waits for its peers to unmap its workspace. If they close
// later than that, the memory is freed when this process next closes a group.
const unmapWait = 200 * time.Millisecond

// retired is the memory of closed lanes that a CUDA graph or another process may still use. Freeing
// waits for parked streams and holds up other threads, so it is never done in the background.
var retired struct {
	sync.Mutex
	list []retirement
}

type retirement struct {
	inUse     func() bool
	free      func() error
	waitUntil time.Time
}

func retire(rs ...retirement) {
	retired.Lock()
	defer retired.Unlock()
	retired.list = append(retired.list, rs...)
}

// FreeLater has FreeRetired call free once inUse is false.
func FreeLater(inUse func() bool, free func() error) { retire(retirement{inUse: inUse, free: free}) }

// Retire has FreeRetired free the lane's workspace once no other process maps it, as CUDA demands,
// and then call freed. After that the lane's Peers are no longer needed.
func (l *Lane) Retire(w *Workspace, freed func()) {
	l.Own().SetStatus(Withdrawn)
	retire(retirement{l.Own().hasImporters, func() error {
		defer freed()
		return l.GPU.UnlessFailed(w.Release())
	}, time.Now().Add(unmapWait)})
}

// UnlessFailed drops an error from freeing if the device has failed, since nothing on it can be
// freed then and the group has reported the cause.
func (g *GPU) UnlessFailed(err error) error {
	if err != nil && g.Failure() != nil {
		return nil
	}
	return err
}

// FreeRetired frees what is no longer in use, and says how much is left. It calls the driver.
func FreeRetired() (left int, err error) {
	for {
		retired.Lock()
		list := retired.list
		retired.list = nil
		retired.Unlock()
		var kept []retirement
		again := false
		for _, r := range list {
			if r.inUse() {
				kept, again = append(kept, r), again || time.Now().Before(r.waitUntil)
			} else {
				err, again = errors.Join(err, r.free()), true // It may have retired something more.
			}
		}
		if retire(kept...); !again {
			return len(kept), err
		} else if len(kept) == len(list) {
			time.Sleep(200 * time.Microsecond)
		}
	}
}
