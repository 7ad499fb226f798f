package mesh

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/auth"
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
	own := route.OwnAddresses()
	for rank, entry := range entries {
		p := &j.peers[rank]
		for _, text := range entry.GetEndpoints().GetAddresses() {
			address, err := netip.ParseAddrPort(text)
			if err != nil {
				return j.malformed()
			}
			p.addresses = append(p.addresses, address)
		}
		if len(p.addresses) == 0 {
			return j.malformed()
		}
		j.orderAddresses(p, entry.GetEndpoints().GetWildcard(), own)
	}
	return nil
}

// listenTCP listens no more widely than the job needs.
func (j *joiner) listenTCP() (*proto.Endpoints, error) {
	if j.hosts == 1 {
		return &proto.Endpoints{}, nil
	}
	if j.oneMachine() {
		if endpoints, err := j.listenOn(loopbacks[:1]); err == nil {
			return endpoints, nil
		}
		return j.listenOn(loopbacks[1:])
	}
	byInterface, err := route.Offer(j.cfg.Interfaces)
	if err != nil {
		return nil, err
	}
	offer := slices.Concat(byInterface...)
	if len(j.cfg.Interfaces) > 0 {
		return j.listenOn(offer)
	}

	listener, err := auth.Listen("tcp", ":0", j.heartbeat)
	if err != nil {
		return nil, err
	}
	j.gate.Guard(listener)
	if reached := j.session.Local; reached.IsValid() {
		offer = moveToFront(offer, reached)
	} else if len(offer) == 0 {
		offer = loopbacks[:1] // carries the port; others know an address of rank 0's machine
	}
	endpoints := &proto.Endpoints{Wildcard: true}
	for _, addr := range offer {
		endpoints.Addresses = append(endpoints.Addresses, netip.AddrPortFrom(addr, portOf(listener)).String())
	}
	return endpoints, nil
}

func (j *joiner) oneMachine() bool {
	for rank := range j.peers {
		if j.peers[rank].machine != 0 {
			return false
		}
	}
	return true
}

// listenOn listens on as many of addrs as it can; an IPv6 address may not be ready for use.
func (j *joiner) listenOn(addrs []netip.Addr) (*proto.Endpoints, error) {
	endpoints := &proto.Endpoints{}
	var tried route.Tried
	for _, addr := range addrs {
		listener, err := auth.Listen("tcp", netip.AddrPortFrom(addr, 0).String(), j.heartbeat)
		if err != nil {
			tried = append(tried, err)
			continue
		}
		j.gate.Guard(listener)
		endpoints.Addresses = append(endpoints.Addresses, netip.AddrPortFrom(addr, portOf(listener)).String())
	}
	if len(endpoints.Addresses) == 0 {
		return nil, tried
	}
	return endpoints, nil
}

// orderAddresses applies what this rank knows to the addresses that a peer offers.
func (j *joiner) orderAddresses(p *peer, wildcard bool, own route.Own) {
	port := p.addresses[0].Port()
	if p.machine == j.peers[j.rank].machine {
		if wildcard {
			p.addresses = moveToFront(p.addresses, netip.AddrPortFrom(loopbacks[0], port))
		}
		return
	}
	if wildcard && p.machine == 0 && j.session.Remote.IsValid() {
		p.addresses = moveToFront(p.addresses, netip.AddrPortFrom(j.session.Remote, port))
	}
	// An address that both machines have, as with container bridges, would lead back here.
	foreign := slices.DeleteFunc(slices.Clone(p.addresses), func(a netip.AddrPort) bool { return own.Has(a.Addr()) })
	if len(foreign) > 0 {
		p.addresses = foreign
	}
}

func portOf(l net.Listener) uint16 { return l.Addr().(*net.TCPAddr).AddrPort().Port() }

func moveToFront[T comparable](list []T, first T) []T {
	return append([]T{first}, slices.DeleteFunc(list, func(each T) bool { return each == first })...)
}
