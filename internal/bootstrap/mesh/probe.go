package mesh

import (
	"context"
	"net"
	"net/netip"
	"slices"
)

// Interface numbers the pair of network interfaces that a flow to a rank on another host goes through.
func (n *Node) Interface(rank int, flow uint8) uint8 {
	return uint8(int(flow) % len(n.peers[rank].routes))
}

// Probe reports whether the kernel of a rank on another host accepts a new connection between the
// two addresses that one to it already has. That needs nothing of the rank's process.
func (n *Node) Probe(ctx context.Context, rank int, flow uint8, local, remote netip.Addr) bool {
	way := n.peers[rank].route(flow)
	target := way.addresses[0]
	if at := slices.IndexFunc(way.addresses, func(a netip.AddrPort) bool { return a.Addr() == remote }); at >= 0 {
		target = way.addresses[at]
	} else if proven := way.proven.Load(); proven != nil { // The rank's own address was translated.
		target = *proven
	}
	var dialer net.Dialer
	if len(way.sources) > 0 {
		dialer.LocalAddr = net.TCPAddrFromAddrPort(netip.AddrPortFrom(local, 0))
	}
	conn, err := dialer.DialContext(ctx, "tcp", target.String())
	if err == nil {
		_ = conn.Close()
	}
	return err == nil
}
