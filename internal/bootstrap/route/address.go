// Package route knows this machine's addresses, and picks among several ways to reach a peer.
package route

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/gompi/gompi/internal/base/fault"
)

// maxOffered bounds tickets and address tables on machines with very many interfaces.
const maxOffered = 16

// Offer lists the addresses at which other machines may reach this one, IPv4 first. If only is
// not empty they are those of that interface, and it is an error that there are none.
func Offer(only string) ([]netip.Addr, error) {
	// A sandbox may hide the interfaces, which matters only if one was asked for.
	interfaces, _ := net.Interfaces()
	var offer []netip.Addr
	var usable []string
	for _, each := range interfaces {
		addrs := parse(each.Addrs())
		// A link-local IPv6 address means nothing without a zone, which is the dialler's own.
		addrs = slices.DeleteFunc(addrs, func(a netip.Addr) bool { return a.Is6() && a.IsLinkLocalUnicast() })
		if each.Flags&net.FlagUp == 0 || len(addrs) == 0 {
			continue
		}
		usable = append(usable, each.Name)
		if each.Name == only || only == "" && each.Flags&net.FlagLoopback == 0 {
			offer = append(offer, addrs...)
		}
	}
	if only != "" && len(offer) == 0 {
		return nil, fault.Argumentf("GOMPI_INTERFACE is %q, but the interfaces that are up and have an address are: %s",
			only, strings.Join(usable, ", "))
	}
	slices.SortStableFunc(offer, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return offer[:min(len(offer), maxOffered)], nil
}

func parse(addrs []net.Addr, _ error) (parsed []netip.Addr) {
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			parsed = append(parsed, prefix.Addr().Unmap())
		}
	}
	return parsed
}

// Own is the set of addresses that lead back to this machine.
type Own []netip.Addr

// OwnAddresses reads the set from the interfaces.
func OwnAddresses() Own { return parse(net.InterfaceAddrs()) }

// Has reports whether dialling addr would reach this machine.
func (o Own) Has(addr netip.Addr) bool {
	return addr.IsLoopback() || addr.IsUnspecified() || slices.Contains(o, addr)
}

// IsLoopback reports whether host means loopback on every machine. A host name that merely
// resolves to loopback here, as Debian's 127.0.1.1 does, may be a real address elsewhere.
func IsLoopback(host string) bool {
	addr, err := netip.ParseAddr(host)
	return err == nil && addr.IsLoopback() || strings.EqualFold(host, "localhost")
}

// IsOwnName reports whether host is this machine's name, which need not resolve.
func IsOwnName(host string) bool {
	name, err := os.Hostname()
	return err == nil && strings.EqualFold(host, name)
}

// Resolve gives the addresses of host.
func Resolve(ctx context.Context, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr.Unmap()}, nil
	}
	addrs, err := net.DefaultResolver.LookupNetIP(ctx, "ip", host)
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return addrs, err
}

// Ends gives the local and remote addresses of a TCP connection; both are invalid for any other.
func Ends(conn net.Conn) (local, remote netip.Addr) {
	l, ok := conn.LocalAddr().(*net.TCPAddr)
	if !ok {
		return local, remote
	}
	r, _ := conn.RemoteAddr().(*net.TCPAddr)
	return l.AddrPort().Addr().Unmap(), r.AddrPort().Addr().Unmap()
}
