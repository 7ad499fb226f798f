// Package route knows this machine's addresses, and picks among several ways to reach a peer.
package route

import (
	"cmp"
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
)

func parse(addrs []net.Addr) (parsed []netip.Addr) {
	for _, addr := range addrs {
		if prefix, err := netip.ParsePrefix(addr.String()); err == nil {
			parsed = append(parsed, prefix.Addr().Unmap())
		}
	}
	return parsed
}

// Own is the set of addresses that lead back to this machine.
type Own []netip.Addr

// OwnAddresses reads the set from the interfaces. It is empty where a sandbox hides them.
func OwnAddresses() (Own, error) {
	addrs, err := net.InterfaceAddrs()
	if Shortage(err) {
		return nil, err
	}
	return parse(addrs), nil
}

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
	if err != nil {
		// A resolver that cannot open its files or sockets reports that the name is unknown.
		return nil, cmp.Or(probeShortage(), err)
	}
	for i := range addrs {
		addrs[i] = addrs[i].Unmap()
	}
	return addrs, nil
}

// Nearest gives the address that has the longest prefix in common with target. The result is
// invalid if none is of target's family.
func Nearest(addrs []netip.Addr, target netip.Addr) netip.Addr {
	for bits := target.BitLen(); bits >= 0 && len(addrs) > 0; bits-- {
		if at := slices.IndexFunc(addrs, netip.PrefixFrom(target, bits).Contains); at >= 0 {
			return addrs[at]
		}
	}
	return netip.Addr{}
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
