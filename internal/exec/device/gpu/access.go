package gpu

import (
	"sync"
	"sync/atomic"
)

// Enabling peer access between two GPUs of one process may wait for the streams of both. If a call
// were parked on one of them, waiting for the very rank that does the enabling, neither would ever
// go on. So it is done only while no launch of gompi's is in flight on either, and new launches are
// held back meanwhile.
var access = struct {
	sync.Mutex
	enabling  atomic.Bool
	enabled   map[[2]*GPU]bool
	launchers map[Launcher]*GPU
}{enabled: map[[2]*GPU]bool{}, launchers: map[Launcher]*GPU{}}

// Launcher is something that enqueues kernels which wait for other ranks.
type Launcher interface {
	// Idle reports whether all the launches that it has reserved have finished.
	Idle() bool
}

// AddLauncher makes a Launcher known, before its first launch.
func (g *GPU) AddLauncher(l Launcher) {
	access.Lock()
	defer access.Unlock()
	access.launchers[l] = g
}

// RemoveLauncher undoes AddLauncher.
func RemoveLauncher(l Launcher) {
	access.Lock()
	defer access.Unlock()
	delete(access.launchers, l)
}

// AwaitPeerAccess must be called between reserving launches and enqueueing them.
func AwaitPeerAccess() {
	if access.enabling.Load() {
		access.Lock()
		defer access.Unlock()
	}
}

// enablePeerAccess works in both directions at once, since the other rank may get no such chance.
func enablePeerAccess(a, b *GPU) error {
	access.Lock()
	defer access.Unlock()
	if a == b || access.enabled[[2]*GPU{a, b}] {
		return nil
	}
	access.enabling.Store(true)
	defer access.enabling.Store(false)
	for launcher, g := range access.launchers {
		if (g == a || g == b) && !launcher.Idle() {
			return ErrLater
		}
	}
	for _, pair := range [][2]*GPU{{a, b}, {b, a}} {
		if err := pair[0].EnablePeer(pair[1].Device); err != nil {
			return err
		}
		access.enabled[pair] = true
	}
	return nil
}
