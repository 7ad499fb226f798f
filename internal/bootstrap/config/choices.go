package config

import (
	"strings"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/networks"
)

// Transport restricts the links that a job uses.
type Transport string

// The transports that code refers to by name. The function transports lists all valid ones.
const (
	Auto   Transport = "auto"    // Shared memory within a host, and TCP between hosts.
	SHM    Transport = "shm"     // Shared memory only, so the job must have one host.
	TCP    Transport = "tcp"     // TCP between all ranks.
	SHMOFI Transport = "shm+ofi" // Shared memory within a host, and libfabric between hosts.
	OFI    Transport = "ofi"     // Libfabric between all ranks.
)

// besideSHM goes before a network's name to keep shared memory within a host.
const besideSHM = "shm+"

// transports lists the valid values. Auto already is the default network beside shared memory.
func transports() []Transport {
	all := []Transport{Auto, SHM, Transport(networks.All[0].Name)}
	for _, network := range networks.All[1:] {
		all = append(all, Transport(besideSHM+network.Name), Transport(network.Name))
	}
	return all
}

// Network gives the network that carries the data between hosts.
func (t Transport) Network() *link.Network {
	for _, network := range networks.All {
		if network.Name == strings.TrimPrefix(string(t), besideSHM) {
			return network
		}
	}
	return networks.All[0]
}

// SeparatesRanks reports whether every rank acts as a host of its own. A network's name alone asks
// for that.
func (t Transport) SeparatesRanks() bool { return string(t) == t.Network().Name }

// UsesLibfabric reports whether libfabric carries the data between hosts.
func (t Transport) UsesLibfabric() bool { return t == SHMOFI || t == OFI }

// Order says in which order a reduction may fold the ranks' data.
type Order string

// The orders.
const (
	OrderAuto Order = "auto" // Small groups fold in rank order, and large ones take the fastest plan.
	OrderRank Order = "rank" // Groups of every size fold in rank order.
	OrderAny  Order = "any"  // Groups of every size take the fastest plan.
)
