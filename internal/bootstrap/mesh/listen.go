package mesh

import (
	"net"
	"net/netip"
	"slices"

	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/proto"
)

// listenTCP listens no more widely than the job needs.
func (j *joiner) listenTCP() (*proto.Endpoints, error) {
	endpoints := &proto.Endpoints{}
	if j.hosts == 1 {
		return endpoints, nil
	}
	if j.oneMachine() {
		err := j.listenOn(endpoints, 0, loopbacks[:1])
		if err != nil && !route.Shortage(err) {
			err = j.listenOn(endpoints, 0, loopbacks[1:])
		}
		return endpoints, err
	}
	offer, err := route.Offer(j.cfg.Interfaces)
	if err != nil {
		return nil, err
	}
	if len(j.cfg.Interfaces) == 0 {
		return j.listenEverywhere(offer[0])
	}
	for i, addrs := range offer {
		if err := j.listenOn(endpoints, i, addrs); err != nil {
			return nil, err
		}
	}
	return endpoints, nil
}

func (j *joiner) oneMachine() bool {
	return !slices.ContainsFunc(j.peers, func(p peer) bool { return p.Machine != 0 })
}

// listenEverywhere listens on the wildcard address, and offers addrs.
func (j *joiner) listenEverywhere(addrs []netip.Addr) (*proto.Endpoints, error) {
	listener, err := auth.Listen("tcp", ":0", j.heartbeat)
	if err != nil {
		return nil, err
	}
	j.acceptor.Serve(listener)
	if reached := j.session.Local; reached.IsValid() {
		addrs = moveToFront(addrs, reached)
	} else if len(addrs) == 0 {
		// This only carries the port. The other ranks know an address of rank 0's machine.
		addrs = loopbacks[:1]
	}
	endpoints := &proto.Endpoints{Wildcard: true}
	for _, addr := range addrs {
		endpoints.Addresses = append(endpoints.Addresses, netip.AddrPortFrom(addr, portOf(listener)).String())
	}
	return endpoints, nil
}

// listenOn listens on the addresses of one interface, and adds them to endpoints. It needs only one
// of them to work, since an IPv6 address may not be ready for use.
func (j *joiner) listenOn(endpoints *proto.Endpoints, position int, addrs []netip.Addr) error {
	var tried route.Tried
	for _, addr := range addrs {
		listener, err := auth.Listen("tcp", netip.AddrPortFrom(addr, 0).String(), j.heartbeat)
		if route.Shortage(err) {
			return err
		} else if err != nil {
			tried = append(tried, err)
			continue
		}
		j.acceptor.Serve(listener)
		endpoints.Addresses = append(endpoints.Addresses, netip.AddrPortFrom(addr, portOf(listener)).String())
		endpoints.Interfaces = append(endpoints.Interfaces, uint32(position))
	}
	if len(tried) == len(addrs) {
		return tried
	}
	return nil
}

func portOf(l net.Listener) uint16 { return l.Addr().(*net.TCPAddr).AddrPort().Port() }
