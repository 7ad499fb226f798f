// Package host runs plans on host memory.
//
// The executor takes each round of a call step by step (step.go). For each step it
//
//  1. claims a shared slot, if the step has readers on this host,
//  2. waits for every source, and checks that its sender made the same call,
//  3. folds the sources into all destinations in one pass, and
//  4. publishes the slot, releases the sources, and sends to other hosts.
//
// It never blocks. Advance stops at the first thing that is not there yet and resumes from it.
//
// Between hosts a round spends most of its time waiting for the network, so the executor then
// begins later rounds, up to the plan's Window. The oldest round always goes first, and no round
// overtakes another. The tiles of different rounds can then reach a link in any order, which
// inbox.go undoes.
package host

import (
	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/data/reduce"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/linkset"
	"github.com/gompi/gompi/internal/planning/algo"
	"github.com/gompi/gompi/internal/planning/plan"
)

const (
	// visitBytes bounds one Advance, so that other lanes and an abort get their turn.
	visitBytes = 2 << 20
	// fastestLine is 100 Gbit/s, in bytes a nanosecond.
	fastestLine = 12
	// leastInFlight covers the time that the ranks take to pass a tile on.
	leastInFlight = 2 << 20
)

// Operand is where the executor finds the call's input or output: the caller's host buffer, or a
// ring through which a device buffer passes, and which holds Wrap bytes of each block.
type Operand struct {
	Memory *buffer.Buffer
	Cuts   *call.Cuts
	Wrap   int
}

// Executor runs one call at a time on one VCI.
type Executor struct {
	planner
	// Program and Layout describe the current call.
	Program *Program
	Layout  call.Layout

	header    link.Header
	streams   bool // The output is too large to stay in the cache.
	spec      reduce.Spec
	unrounded reduce.Unrounded
	operands  [2]Operand // Indexed by plan.Place.

	// rounds holds those that are under way, oldest first. Its spare capacity is reused.
	rounds    []*round
	nextRound int  // The first round that has not begun.
	endRound  int  // The operands hold the rounds before this one.
	budget    int  // What is left of visitBytes.
	slept     bool // The thread has prepared to sleep during this call.
	err       error

	inbox inbox
	// sending has, for each peer on another host, the round whose tile its link has taken in part.
	sending    []*round
	tiles      pool
	srcs, dsts [][]byte
}

// round is how far the executor has come with one tile of every block.
type round struct {
	number, step int
	scratch      []byte

	// The other fields describe the current step.
	arrived  int      // The sources before this one are there.
	folded   bool     // Only the sends to other hosts remain.
	result   []byte   // This is what goes to other hosts.
	unsent   []int    // These ranks have yet to be sent the result.
	borrowed [][]byte // These tiles go back to the pool when the step ends.
}

// New makes an executor whose tiles are at most maxTile bytes. It calls chosen when it first
// uses a plan.
func New(links *linkset.Set, t *algo.Topology, order algo.Order, maxTile int, chosen func(*call.Signature, *Program)) *Executor {
	x := &Executor{planner: planner{links: links, topology: t, order: order, maxTile: maxTile, programs: map[programKey]*Program{}, chosen: chosen}}
	if t.Hosts() > 1 {
		x.inbox.peers, x.sending = make([]inboxPeer, t.Size()), make([]*round, t.Size())
	}
	return x
}

// Begin makes c the current call, on its own buffers. The express path has already run the steps
// of the first round before resumeStep. Tiles carry hash, which covers all calls so far, and a
// tile that arrives with another is an error.
func (x *Executor) Begin(c *call.Call, hash uint64, resumeStep int) {
	x.Program = x.program(&c.Signature)
	x.Layout.Set(c, x.links.Size, x.Program.Plan.Parts)
	// A reduction has just read the lines that it writes, so they are in the cache anyway.
	x.streams = c.Out.Bytes() >= reduce.StreamingBytes && !c.Kind.Reduces()
	x.header = link.Header{Key: hash}
	x.spec = reduce.Spec{Type: c.Type, Op: c.Op, Scale: c.Scale}
	x.Bind(Operand{Memory: &c.In, Cuts: &x.Layout.In}, Operand{Memory: &c.Out, Cuts: &x.Layout.Out}, x.Rounds())
	x.rounds, x.nextRound, x.slept = x.rounds[:0], 0, false
	x.beginRound().step = resumeStep
}

// Links is what the executor sends and receives on.
func (x *Executor) Links() *linkset.Set { return x.links }

// Rounds is the number of rounds of the current call.
func (x *Executor) Rounds() int { return x.Layout.Rounds(x.Program.Tile) }

// FinishedRounds is how many of the call's first rounds will touch their operands no more.
func (x *Executor) FinishedRounds() int { return x.nextRound - len(x.rounds) }

// Bind sets the memory for the rounds up to endRound.
func (x *Executor) Bind(in, out Operand, endRound int) {
	x.operands[plan.In], x.operands[plan.Out], x.endRound = in, out, endRound
}

// Advance does what can be done without waiting. It reports whether anything happened, and
// whether the bound rounds are finished. After an error it does nothing more.
func (x *Executor) Advance() (moved, finished bool, err error) {
	moved, x.budget = x.links.Poll(), visitBytes
	for x.err == nil && x.budget > 0 {
		before := x.budget
		x.advanceRounds()
		if x.mayBeginRound() {
			limit := x.limit(len(x.rounds))
			x.advanceRound(x.beginRound(), limit)
			x.retireRounds()
		}
		if x.budget == before {
			break
		}
		moved, x.inbox.stalls = true, 0
		if len(x.rounds) == 0 && x.nextRound == x.endRound {
			break
		}
	}
	if x.err == nil && len(x.rounds) == 0 && x.nextRound == x.endRound {
		finished = x.links.Flushed()
	}
	if x.err == nil && !moved && !finished {
		moved = x.setTilesAside()
	}
	return moved || finished, finished, x.err
}

func (x *Executor) advanceRounds() {
	for i, r := range x.rounds {
		x.advanceRound(r, x.limit(i))
	}
	x.retireRounds()
}

// limit is the first step that the round at index i may not take, since an older one has not.
func (x *Executor) limit(i int) int {
	if i == 0 {
		return len(x.Program.steps)
	}
	return x.rounds[i-1].step
}

// advanceRound takes a round's steps up to limit, for as long as none has to wait.
func (x *Executor) advanceRound(r *round, limit int) {
	for ; r.step < limit && x.budget > 0 && x.err == nil; r.step++ {
		s := &x.Program.steps[r.step]
		total := x.Layout.Length(s.Step)
		size := min(x.Program.Tile, total-r.number*x.Program.Tile)
		if size <= 0 && r.number > 0 {
			x.budget--
			continue
		}
		if !x.run(r, s, size, total) {
			return
		}
		r.arrived, r.folded, r.result, r.borrowed = 0, false, nil, x.tiles.putAll(r.borrowed)
		x.budget -= size*len(s.Src) + 256
	}
}

func (x *Executor) mayBeginRound() bool {
	under := len(x.rounds)
	return x.nextRound < x.endRound && (under == 0 || x.limit(under) > 0 && under < x.roundsInFlight())
}

// roundsInFlight is as much of the plan's Window as the round trip calls for. More would let some
// flows fall far behind the others, and the call would end with only those at work.
func (x *Executor) roundsInFlight() int {
	if x.links.RoundTrip() == 0 && !x.slept && !x.Program.Plan.Unrounded {
		// On loopback a short wait means that the peer's core is busy, and more tiles in flight
		// would only push each other out of the cache. In a chain, though, the peer is then idle.
		return 1
	}
	return x.RoundsToFillLine()
}

// RoundsToFillLine is how many rounds of the current call keep the longest of the links busy.
func (x *Executor) RoundsToFillLine() int {
	bytes := leastInFlight + int(x.links.RoundTrip().Nanoseconds())*fastestLine
	return min(max(bytes/x.Program.Plan.RoundBytes, 2), x.Program.Plan.Window)
}

func (x *Executor) beginRound() *round {
	under := len(x.rounds)
	if under == cap(x.rounds) || x.rounds[:under+1][under] == nil {
		x.rounds = append(x.rounds, new(round))
	}
	x.rounds = x.rounds[:under+1]
	r := x.rounds[under]
	r.number, r.step = x.nextRound, 0
	x.nextRound++
	if need := x.Program.Plan.Scratch * x.scratchStride(); need > len(r.scratch) {
		r.scratch = make([]byte, need)
	}
	return r
}

// retireRounds moves the finished rounds, which are the oldest, to the spare capacity.
func (x *Executor) retireRounds() {
	for len(x.rounds) > 0 && x.rounds[0].step == len(x.Program.steps) {
		finished, last := x.rounds[0], len(x.rounds)-1
		copy(x.rounds, x.rounds[1:])
		x.rounds[last], x.rounds = finished, x.rounds[:last]
		x.budget--
	}
}

func (x *Executor) scratchStride() int { return min(x.Program.Tile, x.Layout.Longest) }

func (x *Executor) divisor(s *step) int {
	if s.Final && x.spec.Op == dtype.Avg {
		return x.links.Size
	}
	return 1
}
