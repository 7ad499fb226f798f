package ofi

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/link/ofi/libfabric"
)

const (
	// A goroutine that polls pauses for longer and longer while nothing happens.
	shortestPause = 50 * time.Microsecond
	longestPause  = 2 * time.Millisecond
	// probeInterval is how often a rank checks that the peer which it is greeting still runs.
	probeInterval = 100 * time.Millisecond
	// cancelGrace lets a link be completed while its group closes, so that the peer hears of the close.
	cancelGrace = time.Second
)

// introduction is the first thing that each rank writes to the connection.
type introduction struct {
	Cookie   uint64
	Provider [64]byte
	Name     [256]byte
}

// connect makes the link ready for tiles. A peer that goes away meanwhile is no error here. It
// leaves a failed link, which matters only if a call needs it.
func (l *Link) connect(ctx context.Context) error {
	e := l.endpoint
	defer context.AfterFunc(ctx, func() { _ = l.conn.SetDeadline(time.Now().Add(cancelGrace)) })()
	own, peers := introduction{Cookie: e.cookie}, introduction{}
	copy(own.Provider[:], e.device.Provider)
	copy(own.Name[:], e.fabric.Name)
	err := binary.Write(l.conn, binary.LittleEndian, &own)
	if err == nil {
		err = binary.Read(l.conn, binary.LittleEndian, &peers)
	}
	if err != nil {
		l.abandon(err)
		return nil
	}
	if peers.Provider != own.Provider {
		return fault.New(fault.ErrMismatch, "it uses libfabric's provider %s, but the peer uses %s; give all ranks the same FI_PROVIDER and the same libfabric",
			e.device.Provider, bytes.TrimRight(peers.Provider[:], "\x00"))
	}
	if err := l.insert(&peers); err != nil {
		return fmt.Errorf("libfabric's provider %s rejects the peer's address: %w", e.device.Provider, err)
	}
	e.goroutines.Go(l.readNotes)
	return l.greet()
}

func (l *Link) insert(peers *introduction) (err error) {
	l.endpoint.mu.Lock()
	defer l.endpoint.mu.Unlock()
	l.cookie = peers.Cookie
	l.address, err = l.endpoint.fabric.Insert(peers.Name[:])
	return err
}

// greet exchanges the first credit. That makes the provider connect while both ranks are known to
// poll, and shows that the fabric joins them. The lower rank begins, so that only one side dials.
//
// Only the time in which the peer answers over TCP counts, since a stopped rank is waited for.
func (l *Link) greet() (err error) {
	e, probed := l.endpoint, time.Now()
	e.pollUntil(func() bool {
		heard, greeted := l.out.limit > 0, l.in.granted > 0
		if !greeted && (heard || e.Rank < l.peer) {
			l.sendCredit()
		}
		if time.Since(probed) >= probeInterval {
			probed = time.Now()
			l.requestReceipt()
		}
		if time.Duration(l.receipts.count)*probeInterval > e.Heartbeat {
			err = fmt.Errorf("the peer answers over TCP, but for %v nothing has passed through libfabric's provider %s on device %s; "+
				"check that this network joins the hosts and that no firewall blocks it, or choose another with GOMPI_INTERFACE or FI_PROVIDER",
				e.Heartbeat, e.device.Provider, e.device.Name)
		}
		if cause, ok := errors.AsType[libfabric.Error](l.err); ok && cause.Exhausted() {
			err = fmt.Errorf("%w; check `ulimit -n` and `ulimit -l`", l.err)
		}
		return err != nil || l.err != nil || heard && greeted && !l.out.crediting
	})
	return err
}

// pollUntil polls beside the lane's thread. done is called with the mutex held.
func (e *endpoint) pollUntil(done func() bool) {
	for pause := shortestPause; ; {
		moved := e.pollAside()
		e.mu.Lock()
		finished := done()
		e.mu.Unlock()
		switch {
		case finished:
			return
		case moved:
			pause = shortestPause
		default:
			time.Sleep(pause)
			pause = min(pause+pause/2, longestPause)
		}
	}
}
