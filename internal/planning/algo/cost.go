package algo

import (
	"math"

	"github.com/gompi/gompi/internal/planning/plan"
)

// prices are the cost model's constants within a host, in nanoseconds. An algorithm's cost is their sum along its
// critical path. They must be the same on all ranks, so they are never measured at run time.
var prices = struct {
	shmHop, shmTile, shmByte float64
	copyStep, copyByte       float64
	foldByte                 float64
}{
	shmHop:   100,  // A tile is in flight for this long. With shmTile at both ends it takes 0.15 µs.
	shmTile:  25,   // This is for writing or reading a slot.
	shmByte:  0.05, // Both ends pay it, which makes 10 GB/s.
	copyStep: 20,
	copyByte: 0.05,
	foldByte: 0.002, // This is for each source, beyond reading it. It sets where two shots beat one.
}

// Blocks are cut into tiles so that one of each, or a plan's Width of them, fits in RoundBytes.
const RoundBytes = 4 << 20

// The largest tiles. Those in shared memory should stay in a core's cache, and those on TCP alone
// should take few system calls. An all_reduce comes back to tiles that it has read, so more of
// them must fit.
const (
	revisitedTile = 128 << 10
	pipelinedTile = 128 << 10
	sharedTile    = 256 << 10
	socketTile    = 512 << 10
)

// call is a Shape cut into an algorithm's blocks. Its methods price work on n average blocks.
type call struct {
	Shape
	network *plan.Prices
	block   float64 // A block has this many bytes on average.
	rounds  float64
	// waits is how often the latency of the network shows: once for each window of rounds.
	waits float64
}

func (a *Algorithm) nanoseconds(t *Topology, s Shape, network *plan.Prices) float64 {
	l := a.layout(t, s.Kind)
	block := float64(s.Bytes) / float64(l.blocks(s.Kind, t))
	rounds := max(math.Ceil(block/float64(l.tile(s.Kind, t))), 1)
	waits := math.Ceil(rounds / float64(l.window(s.Kind, t, network)))
	s.Widening = max(s.Widening, 1)
	return a.cost(t, call{Shape: s, network: network, block: block, rounds: rounds, waits: waits})
}

// tile returns the bytes of each block that a round handles.
func (l layout) tile(kind plan.Kind, t *Topology) int {
	size, largest := t.Size(), sharedTile
	if l.pipelined {
		largest = pipelinedTile
	} else if t.maxLocal == 1 {
		largest = socketTile
	} else if kind == plan.AllReduce && t.Hosts() == 1 {
		largest = revisitedTile
	}
	inAndOut := size + 1
	switch {
	case kind.WholeBuffer():
		inAndOut = 2 * l.parts
	case kind == plan.AllToAll:
		inAndOut = 2 * size
	}
	return min(max(RoundBytes/max(l.width, inAndOut)&^4095, MinOneRoundTile), largest)
}

// mostRounds bounds a plan's Window, and with it the executor's work for each poll.
const mostRounds = 64

// window returns how many rounds may be under way at once.
func (l layout) window(kind plan.Kind, t *Topology, network *plan.Prices) int {
	if t.Hosts() == 1 || network.Window == 0 {
		return 1
	}
	return min(max(network.Window/(l.tile(kind, t)*l.blocks(kind, t)), 2), mostRounds)
}

// blocks returns how many blocks a call's size is the sum of.
func (l layout) blocks(kind plan.Kind, t *Topology) int {
	if kind.WholeBuffer() {
		return l.parts
	}
	return t.Size()
}

// shm prices one rank's writing or reading of slots.
func (c call) shm(n int) float64 {
	return float64(n) * (c.rounds*prices.shmTile + c.block*prices.shmByte)
}

// messageWork prices one rank's sending or receiving, apart from the wire.
func (c call) messageWork(n int) float64 { return float64(n) * c.rounds * c.network.Tile }

// wire prices the passage through one host's interface.
func (c call) wire(n int) float64 { return float64(n) * c.block * c.network.Byte }

// foldRemote prices an all_reduce's sources that come from other hosts, beyond wire and fold.
func (c call) foldRemote(n int) float64 { return float64(n) * c.block * c.network.FoldedByte }

// fold prices the sources of folds.
func (c call) fold(n int) float64 { return float64(n) * c.block * prices.foldByte }

// copy prices steps within a rank's own memory.
func (c call) copy(n int) float64 {
	return float64(n) * (c.rounds*prices.copyStep + c.block*prices.copyByte)
}

// networkHops prices waits for the network that every round has.
func (c call) networkHops(n int) float64 { return float64(n) * c.waits * c.network.Hop }

// shmHops prices waits within a host that recur in every round. A rank alone on its host has none.
func (c call) shmHops(t *Topology, n int) float64 {
	return float64(n*min(t.maxLocal-1, 1)) * c.rounds * prices.shmHop
}

// messages prices n transfers over the network, each of which waits for the last, apart from the wire.
func (c call) messages(n int) float64 { return c.networkHops(n) + c.messageWork(2*n) }

// run returns the call in which n blocks move as one.
func (c call) run(n int) call {
	c.block *= float64(n)
	return c
}

// firstTile returns the round that fills a pipeline, and laterTiles the rounds that follow it.
func (c call) firstTile() call {
	c.block, c.rounds, c.waits = c.block/c.rounds, 1, 1
	return c
}

func (c call) laterTiles() call {
	c.block, c.rounds = c.block-c.block/c.rounds, c.rounds-1
	return c
}
