package ofi

import (
	"errors"
	"net"
	"slices"
	"time"

	"golang.org/x/sys/unix"
)

// closePatience is how long Close tries to deliver what was sent in the group's last moments, and
// how long it waits for tiles that have begun to arrive.
const closePatience = 500 * time.Millisecond

// Close implements link.Transport.
func (t *transport) Close() (err error) {
	for began := time.Now(); !t.Delivered() && time.Since(began) < closePatience; {
		if !t.Poll() {
			time.Sleep(shortestPause)
		}
	}
	for _, e := range *t.opened.Swap(new([]*endpoint)) {
		err = errors.Join(err, e.close())
	}
	return err
}

func (e *endpoint) close() error {
	e.mu.Lock()
	e.fail(net.ErrClosed)
	e.mu.Unlock()
	e.goroutines.Wait()
	e.endReceives()
	return errors.Join(e.fabric.Close(), unix.Close(e.bell))
}

// endReceives must precede a close. A rendezvous that moves on while rxm closes its connections
// makes it use one that it has freed.
func (e *endpoint) endReceives() {
	for _, b := range e.buffers {
		if b.receiving {
			e.fabric.Cancel(b.operation)
		}
	}
	receiving := func(b *buffer) bool { return b.receiving }
	for began := time.Now(); slices.ContainsFunc(e.buffers, receiving); {
		completions := e.fabric.Poll()
		for _, c := range completions {
			if c.Operation >= 0 {
				e.buffers[c.Operation].receiving = false
			}
		}
		if len(completions) == 0 {
			time.Sleep(shortestPause)
		}
		if time.Since(began) > closePatience && (len(completions) == 0 || completions[0].Operation < 0) {
			return
		}
	}
}
