// Package ofi links ranks on different hosts through libfabric.
//
// It uses only what every provider has: tagged send and receive on a reliable, unconnected
// endpoint. A tile is copied into a registered buffer and travels as one message, with its source
// and a sequence number, since messages complete in any order. All links of an endpoint share its
// buffers (pool.go), and credit bounds what a peer may send ahead (receive.go).
//
// Each link keeps the authenticated TCP connection from which it was made. It carries the
// addresses (connect.go), and then what libfabric does not report: that the peer has ended, and
// that all tiles have arrived (control.go).
package ofi

import (
	"context"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/ofi/libfabric"
	"github.com/gompi/gompi/internal/planning/plan"
)

// Network is libfabric.
var Network = link.Network{
	Name: "ofi",
	// These are the prices of TCP, because only the tcp provider has been measured.
	Prices: plan.Prices{Hop: 20_000, Tile: 2_500, Byte: 0.8, Window: 16 << 20},
	Open:   open,
}

type transport struct {
	link.Options
	devices []*libfabric.Device // They are all of one provider.

	opening sync.Mutex
	// opened has an endpoint for each device in use. Only peers that are reached through different
	// interfaces make that more than one.
	opened atomic.Pointer[[]*endpoint]
}

func open(o link.Options) (link.Transport, error) {
	library, err := libfabric.Load(o.Size)
	if err != nil {
		return nil, err
	}
	t := &transport{Options: o}
	for _, d := range library.Devices {
		if d.MaxMessage >= largeBytes && (t.devices == nil || d.Provider == t.devices[0].Provider) {
			t.devices = append(t.devices, d)
		}
	}
	if t.devices == nil {
		return nil, fmt.Errorf("libfabric's provider %s cannot carry messages of %d bytes; choose another with FI_PROVIDER", library.Devices[0].Provider, largeBytes)
	}
	t.opened.Store(new([]*endpoint))
	return t, nil
}

func (t *transport) endpoints() []*endpoint { return *t.opened.Load() }

// Connect implements link.Transport.
func (t *transport) Connect(ctx context.Context, peer, flow int, conn net.Conn) (link.Remote, error) {
	if flow > 0 {
		return nil, conn.Close()
	}
	tcp, ok := conn.(*net.TCPConn)
	if !ok {
		_ = conn.Close()
		return nil, fmt.Errorf("a %T is not a TCP connection", conn)
	}
	e, err := t.endpointAt(tcp.LocalAddr().(*net.TCPAddr))
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	l := e.addLink(peer, tcp)
	if err := l.connect(ctx); err != nil {
		return nil, err
	}
	return l, nil
}

// endpointAt gives the endpoint on the device that has a connection's local address, which the
// peer is known to reach, or else on the provider's first device.
func (t *transport) endpointAt(local *net.TCPAddr) (*endpoint, error) {
	ip := local.AddrPort().Addr().Unmap().WithZone("")
	hasAddress := func(d *libfabric.Device) bool { // The loopback interface has many addresses, but lists one.
		return d.IP == ip || d.IP.IsLoopback() && ip.IsLoopback() && d.IP.Is4() == ip.Is4()
	}
	device := t.devices[max(slices.IndexFunc(t.devices, hasAddress), 0)]
	t.opening.Lock()
	defer t.opening.Unlock()
	for _, e := range t.endpoints() {
		if e.device == device {
			return e, nil
		}
	}
	e, err := openEndpoint(t.Options, device)
	if err == nil {
		all := append(slices.Clone(t.endpoints()), e)
		t.opened.Store(&all)
	}
	return e, err
}

// Poll implements link.Transport.
func (t *transport) Poll() (moved bool) {
	for _, e := range t.endpoints() {
		moved = e.poll() || moved
	}
	return moved
}

// Flushed implements link.Transport.
func (t *transport) Flushed() bool {
	return !slices.ContainsFunc(t.endpoints(), func(e *endpoint) bool { return e.unflushed.Load() > 0 })
}

// Delivered implements link.Transport.
func (t *transport) Delivered() bool {
	delivered := true
	for _, e := range t.endpoints() {
		delivered = e.delivered() && delivered
	}
	return delivered
}

// Watch implements link.Transport.
func (t *transport) Watch(w *link.Watch) {
	for _, e := range t.endpoints() {
		e.watch(w)
	}
}
