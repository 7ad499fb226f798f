package ofi

import (
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/ofi/libfabric"
)

// endpoint is a lane's presence on one device.
//
// The thread that drives the lane does nearly all the polling. But a lane without calls is not
// driven, so the goroutines that connect and close links poll too, and then ring the bell.
type endpoint struct {
	link.Options
	device *libfabric.Device
	// cookie is the tag of small messages, and the next number that of large ones. Anyone can
	// reach the provider's port, but only authenticated peers learn the tags that are received.
	cookie     uint64
	bell       int // An eventfd.
	goroutines sync.WaitGroup
	unflushed  atomic.Int32 // The tiles of working links whose sends have yet to complete.

	mu           sync.Mutex // It guards the rest, and the links.
	fabric       *libfabric.Endpoint
	links        map[int]*Link
	buffers      []*buffer // By operation.
	sendPools    [classes]pool
	receivePools [classes]pool
	posted       [classes]int
	refused      []*buffer // The provider has yet to accept these sends.
	owed         []*Link   // These have credit to give, and had no buffer for it.
	spares       [][]byte  // Unregistered memory for tiles that must give up their buffers.
	err          error
}

func openEndpoint(o link.Options, device *libfabric.Device) (*endpoint, error) {
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("%w; raise `ulimit -n`", err)
	}
	buffers, bytes := poolSizes()
	fabric, err := device.Open(o.Size, buffers, bytes)
	if err != nil {
		return nil, errors.Join(err, unix.Close(bell))
	}
	var random [8]byte
	_, _ = rand.Read(random[:]) // It never fails.
	e := &endpoint{
		Options: o, device: device, fabric: fabric, bell: bell, links: map[int]*Link{},
		cookie: binary.LittleEndian.Uint64(random[:]) & device.TagMask &^ (classes - 1),
	}
	e.fillPools()
	return e, nil
}

func (e *endpoint) poll() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.pollLocked()
}

func (e *endpoint) pollLocked() bool {
	if e.err != nil {
		return false
	}
	e.postReceives()
	completions := e.fabric.Poll()
	for _, c := range completions {
		switch {
		case c.Operation >= 0 && e.buffers[c.Operation].to != nil:
			e.finishSend(e.buffers[c.Operation], c.Result)
		case c.Operation >= 0 && c.Result >= 0:
			e.finishReceive(e.buffers[c.Operation], int(c.Result))
		default: // Nothing says whose tile was lost.
			if c.Operation >= 0 {
				e.buffers[c.Operation].receiving = false
			}
			e.fail(e.failure("receive", libfabric.Error(-c.Result)))
		}
	}
	return e.retrySends() || len(completions) > 0
}

// pollAside polls for a goroutine other than the lane's, whose thread may be asleep.
func (e *endpoint) pollAside() bool {
	moved := e.poll()
	if moved {
		e.ring()
	}
	return moved
}

func (e *endpoint) ring() {
	_, _ = unix.Write(e.bell, []byte{1, 7: 0}) // It fails only if the bell is ringing already.
}

func (e *endpoint) watch(w *link.Watch) {
	e.mu.Lock()
	defer e.mu.Unlock()
	var rings [8]byte
	_, _ = unix.Read(e.bell, rings[:])
	if w.Add(e.bell, unix.POLLIN); e.err != nil {
		return
	}
	complete := e.postReceives()
	if fd, safe := e.fabric.PrepareSleep(); safe && complete && len(e.refused) == 0 {
		w.Add(fd, unix.POLLIN)
	} else {
		w.Within(0)
	}
}

func (e *endpoint) failure(operation string, cause error) error {
	return fmt.Errorf("libfabric's provider %s failed a %s: %w", e.device.Provider, operation, cause)
}

// fail ends all links.
func (e *endpoint) fail(err error) {
	if e.err == nil {
		e.err = err
	}
	for _, l := range e.links {
		l.fail(err)
	}
}
