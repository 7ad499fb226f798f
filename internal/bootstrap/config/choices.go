package config

// Transport restricts the links that a job uses.
type Transport string

// The transports.
const (
	Auto   Transport = "auto"    // Shared memory within a host, and TCP between hosts.
	SHM    Transport = "shm"     // Shared memory only, so the job must have one host.
	TCP    Transport = "tcp"     // TCP between all ranks.
	SHMOFI Transport = "shm+ofi" // Shared memory within a host, and libfabric between hosts.
	OFI    Transport = "ofi"     // Libfabric between all ranks.
)

// SeparatesRanks reports whether every rank acts as a host of its own.
func (t Transport) SeparatesRanks() bool { return t == TCP || t == OFI }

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
