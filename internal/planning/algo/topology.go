package algo

import (
	"slices"

	"github.com/gompi/gompi/internal/planning/plan"
)

// Topology says which ranks share a host. It is immutable.
type Topology struct {
	hostOf  []int // It gives each rank's host. Hosts are numbered in the order of their lowest ranks.
	localOf []int // It gives each rank's index among its host's ranks.
	ranks   []int // It lists all ranks, host by host.
	start   []int // It gives where each host's ranks begin in ranks, and then their end.

	// stretches lists the first rank of each stretch of consecutive ranks on one host, and then the size.
	stretches []int
	// mostStretches is the most that one host has.
	shortestStretch, mostStretches int

	minLocal, maxLocal int
	network            plan.Prices
}

// NewTopology describes a group of at least one rank. Ranks with equal values in hosts share
// memory, and others use the network.
func NewTopology(hosts []int, network plan.Prices) *Topology {
	t := &Topology{hostOf: make([]int, len(hosts)), localOf: make([]int, len(hosts)), start: []int{0}, network: network}
	numbers := make(map[int]int)
	var members [][]int
	for rank, id := range hosts {
		host, seen := numbers[id]
		if !seen {
			host = len(members)
			numbers[id] = host
			members = append(members, nil)
		}
		t.hostOf[rank], t.localOf[rank] = host, len(members[host])
		members[host] = append(members[host], rank)
	}
	t.ranks = slices.Concat(members...)
	t.minLocal = len(hosts)
	for host, ranks := range members {
		t.start = append(t.start, t.start[host]+len(ranks))
		t.minLocal, t.maxLocal = min(t.minLocal, len(ranks)), max(t.maxLocal, len(ranks))
	}
	t.findStretches()
	return t
}

func (t *Topology) findStretches() {
	perHost := make([]int, t.Hosts())
	for rank, host := range t.hostOf {
		if rank == 0 || host != t.hostOf[rank-1] {
			t.stretches = append(t.stretches, rank)
			perHost[host]++
		}
	}
	t.stretches, t.shortestStretch, t.mostStretches = append(t.stretches, t.Size()), t.Size(), slices.Max(perHost)
	for i, end := range t.stretches[1:] {
		t.shortestStretch = min(t.shortestStretch, end-t.stretches[i])
	}
}

// stretchOf returns the index of the stretch that holds a rank.
func (t *Topology) stretchOf(rank int) int {
	after, _ := slices.BinarySearch(t.stretches, rank+1)
	return after - 1
}

// Size returns the number of ranks.
func (t *Topology) Size() int { return len(t.hostOf) }

// Hosts returns the number of hosts.
func (t *Topology) Hosts() int { return len(t.start) - 1 }

// MaxLocal returns the number of ranks on the fullest host.
func (t *Topology) MaxLocal() int { return t.maxLocal }

// on returns the ranks of a host in rising order.
func (t *Topology) on(host int) []int { return t.ranks[t.start[host]:t.start[host+1]] }

// count returns the number of ranks on n hosts, from first on and round the end.
func (t *Topology) count(first, n int) int {
	if beyond := first + n - t.Hosts(); beyond > 0 {
		return t.Size() - t.start[first] + t.start[beyond]
	}
	return t.start[first+n] - t.start[first]
}
