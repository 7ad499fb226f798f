package mesh

import (
	"context"
	"net/netip"
	"slices"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/proto"
)

var loopbacks = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1}), netip.IPv6Loopback()}

func (j *joiner) exchangeEndpoints(ctx context.Context) error {
	mine, err := j.listenTCP()
	if err != nil {
		return fault.New(fault.Class(err), "rank %d cannot listen for other hosts: %s", j.rank, fault.Text(err))
	}
	entries, err := j.session.Exchange(ctx, &proto.Entry{Kind: &proto.Entry_Endpoints{Endpoints: mine}})
	if err != nil || j.hosts == 1 {
		return err
	}
	own, err := route.OwnAddresses()
	if err != nil {
		return fault.New(fault.ErrSystem, "rank %d cannot list its addresses: %w", j.rank, route.Advise(err))
	}
	local, _ := byInterface(mine)
	for rank, entry := range entries {
		remote, ok := byInterface(entry.GetEndpoints())
		if !ok {
			return j.malformed()
		}
		p := &j.peers[rank]
		p.routes = make([]flowRoute, min(len(local), len(remote)))
		if len(p.routes) == 1 {
			// One end has a single interface, which may be on the network of any of the other's.
			p.routes[0].addresses = j.orderAddresses(p, slices.Concat(remote...), entry.GetEndpoints().GetWildcard(), own)
			continue
		}
		for i := range p.routes {
			p.routes[i].addresses = j.orderAddresses(p, remote[i], false, own)
			for _, source := range local[i] {
				p.routes[i].sources = append(p.routes[i].sources, source.Addr())
			}
		}
	}
	return nil
}

// byInterface parses a rank's addresses into one list for each interface that it has named, or into
// a single list if it has named none.
func byInterface(endpoints *proto.Endpoints) (lists [][]netip.AddrPort, ok bool) {
	interfaces := endpoints.GetInterfaces()
	for i, text := range endpoints.GetAddresses() {
		address, err := netip.ParseAddrPort(text)
		if err != nil {
			return nil, false
		}
		if i == 0 || i < len(interfaces) && interfaces[i] != interfaces[i-1] {
			lists = append(lists, nil)
		}
		lists[len(lists)-1] = append(lists[len(lists)-1], address)
	}
	return lists, len(lists) > 0
}

// orderAddresses applies what this rank knows to the addresses that a peer offers.
func (j *joiner) orderAddresses(p *peer, addresses []netip.AddrPort, wildcard bool, own route.Own) []netip.AddrPort {
	port := addresses[0].Port()
	if p.Machine == j.peers[j.rank].Machine {
		if wildcard {
			return moveToFront(addresses, netip.AddrPortFrom(loopbacks[0], port))
		}
		return addresses
	}
	if wildcard && p.Machine == 0 && j.session.Remote.IsValid() {
		addresses = moveToFront(addresses, netip.AddrPortFrom(j.session.Remote, port))
	}
	// An address that both machines have, as with container bridges, would lead back here.
	foreign := slices.DeleteFunc(slices.Clone(addresses), func(a netip.AddrPort) bool { return own.Has(a.Addr()) })
	if len(foreign) > 0 {
		return foreign
	}
	return addresses
}

func moveToFront[T comparable](list []T, first T) []T {
	return append([]T{first}, slices.DeleteFunc(list, func(each T) bool { return each == first })...)
}
