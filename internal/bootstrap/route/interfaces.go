package route

import (
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/gompi/gompi/internal/base/fault"
)

// maxOffered bounds tickets and address tables on machines with very many interfaces.
const maxOffered = 16

// Offer lists the addresses at which other machines may reach this one, IPv4 first. It gives one
// list for each named interface, and it is an error that one has no address. With no names it
// gives a single list, of the addresses of all interfaces but loopback.
func Offer(names []string) ([][]netip.Addr, error) {
	usable, err := usableInterfaces()
	// A sandbox may hide the interfaces, which matters only if one was asked for.
	if Shortage(err) || err != nil && len(names) > 0 {
		return nil, fault.New(fault.ErrSystem, "cannot list the network interfaces: %w", Advise(err))
	}
	if len(names) == 0 {
		var all []netip.Addr
		for _, each := range usable {
			if each.Flags&net.FlagLoopback == 0 {
				all = append(all, each.addrs...)
			}
		}
		return [][]netip.Addr{best(all, maxOffered)}, nil
	}
	offer := make([][]netip.Addr, len(names))
	for i, name := range names {
		found, err := findInterface(usable, name)
		if err != nil {
			return nil, err
		}
		offer[i] = best(found.addrs, max(maxOffered/len(names), 1))
	}
	return offer, nil
}

func best(addrs []netip.Addr, most int) []netip.Addr {
	slices.SortStableFunc(addrs, func(a, b netip.Addr) int { return a.BitLen() - b.BitLen() })
	return addrs[:min(len(addrs), most)]
}

// A usableInterface is up and has an address that other machines can dial.
type usableInterface struct {
	net.Interface
	addrs []netip.Addr
}

func usableInterfaces() (usable []usableInterface, err error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	for _, each := range interfaces {
		all, err := each.Addrs()
		if err != nil {
			return usable, err
		}
		// A link-local IPv6 address means nothing without a zone, which is the dialler's own.
		addrs := slices.DeleteFunc(parse(all), func(a netip.Addr) bool { return a.Is6() && a.IsLinkLocalUnicast() })
		if each.Flags&net.FlagUp != 0 && len(addrs) > 0 {
			usable = append(usable, usableInterface{each, addrs})
		}
	}
	return usable, nil
}

// findInterface ignores letter case unless an interface has exactly the name.
func findInterface(usable []usableInterface, name string) (usableInterface, error) {
	var names []string
	for _, each := range usable {
		names = append(names, each.Name)
	}
	at := slices.Index(names, name)
	if at < 0 {
		at = slices.IndexFunc(names, func(other string) bool { return strings.EqualFold(other, name) })
	}
	if at < 0 {
		return usableInterface{}, fault.Argumentf("GOMPI_INTERFACE names %q, but the interfaces that are up and have an address are: %s",
			name, strings.Join(names, ", "))
	}
	return usable[at], nil
}
