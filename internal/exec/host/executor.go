// Package host runs plans on host memory.
//
// The executor takes a call round by round and step by step. For each step it
//
//  1. claims a shared slot, if the step has readers on this host,
//  2. waits for every source, and checks that its sender made the same call,
//  3. folds the sources into all destinations in one pass, and
//  4. publishes the slot, releases the sources, and sends to other hosts.
//
// It never blocks. Advance stops at the first thing that is not there yet and resumes from it.
package host

import (
	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/data/reduce"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/fabric"
	"github.com/gompi/gompi/internal/planning/algo"
	"github.com/gompi/gompi/internal/planning/plan"
)

const (
	// visitBytes bounds one Advance, so that other lanes and an abort get their turn.
	visitBytes = 2 << 20
	// absorbEvery is how many fruitless visits pass between looks at sockets that the current
	// step does not need.
	absorbEvery = 32
)

// Operand is where the executor finds the call's input or output: the caller's host buffer, or a
// window on a device buffer that holds each block's bytes from Base on.
type Operand struct {
	Memory *buffer.Buffer
	Cuts   *call.Cuts
	Base   int
}

// Executor runs one call at a time on one VCI.
type Executor struct {
	planner
	// Program and Layout describe the current call.
	Program *Program
	Layout  call.Layout

	header   link.Header
	streams  bool // the output is too large to stay in the cache
	spec     reduce.Spec
	operands [2]Operand // by plan.Place
	round    int
	endRound int
	step     int
	position position
	stalls   int
	err      error

	srcs, dsts [][]byte
	scratch    []byte
	bounces    [][]byte
	bounced    int
}

// New makes an executor whose tiles are at most maxTile bytes. It calls chosen when it first
// uses a plan.
func New(f *fabric.Fabric, t *algo.Topology, maxTile int, chosen func(*call.Signature, *Program)) *Executor {
	return &Executor{planner: planner{fabric: f, topology: t, maxTile: maxTile, programs: map[programKey]*Program{}, chosen: chosen}}
}

// Begin makes c the current call, on its own buffers, from the given step of the first round. Its tiles carry chain, the hash of all
// calls so far, and a tile that arrives with another is an error.
func (x *Executor) Begin(c *call.Call, chain uint64, firstStep int) {
	x.Program = x.program(&c.Signature)
	x.Layout.Set(c, x.fabric.Size, x.Program.Plan.Parts)
	// A reduction has just read the lines that it writes.
	x.streams = c.Out.Bytes() >= reduce.StreamingBytes && !c.Kind.Reduces()
	x.header = link.Header{Key: chain}
	x.spec = reduce.Spec{Type: c.Type, Op: c.Op, Scale: c.Scale}
	x.round, x.step, x.position = 0, firstStep, position{}
	x.Bind(Operand{Memory: &c.In, Cuts: &x.Layout.In}, Operand{Memory: &c.Out, Cuts: &x.Layout.Out}, x.Rounds())
	if need := x.Program.Plan.Scratch * x.scratchStride(); need > len(x.scratch) {
		x.scratch = make([]byte, need)
	}
}

// Rounds is the number of rounds of the current call.
func (x *Executor) Rounds() int { return x.Layout.Rounds(x.Program.Tile) }

// Bind sets the memory for the rounds up to endRound.
func (x *Executor) Bind(in, out Operand, endRound int) {
	x.operands[plan.In], x.operands[plan.Out], x.endRound = in, out, endRound
}

// Advance does what can be done without waiting. It reports whether anything happened, and
// whether the bound rounds are finished. After an error it does nothing more.
func (x *Executor) Advance() (moved, finished bool, err error) {
	steps, budget := x.Program.steps, visitBytes
	for ; x.round < x.endRound; x.round, x.step = x.round+1, 0 {
		for ; x.step < len(steps); x.step++ {
			s := &steps[x.step]
			total := x.Layout.Length(s.Step)
			size := min(x.Program.Tile, total-x.round*x.Program.Tile)
			if size <= 0 && x.round > 0 {
				continue
			}
			if budget <= 0 {
				return true, false, nil
			}
			if x.err != nil || !x.run(s, size, total) {
				return x.stalled() || moved, false, x.err
			}
			x.position, x.stalls, moved = position{}, 0, true
			budget -= size*len(s.Src) + 256
		}
	}
	return true, true, nil
}

// stalled keeps sockets flowing: a plan counts on plan.Depth tiles of room in each link, and the
// kernel may have less.
func (x *Executor) stalled() (moved bool) {
	if x.stalls++; x.position.folded || x.stalls%absorbEvery == 0 {
		for _, peer := range x.Program.sockets {
			if conn := x.fabric.Existing(peer); conn != nil && conn.Absorb(x.socketRoom()) {
				moved = true
			}
		}
	}
	return moved
}

func (x *Executor) socketRoom() int { return plan.Depth * (x.Program.Tile + 64) }

// Watch prepares a sleep that ends when the current step might go on.
func (x *Executor) Watch(w *link.Watch) {
	x.fabric.Shared.Sleep(w)
	x.stalls = absorbEvery - 1
	if x.round == x.endRound {
		return
	}
	for _, peer := range x.Program.sockets {
		if conn := x.fabric.Existing(peer); conn != nil {
			conn.Watch(w, x.socketRoom())
		}
	}
	for _, peer := range x.Program.steps[x.step].sockets {
		if conn := x.fabric.Existing(peer); conn != nil {
			conn.Watch(w, 0)
		}
	}
}

// WaitingFor appends the ranks whose tiles or room the current step lacks.
func (x *Executor) WaitingFor(ranks []int) []int {
	if x.round == x.endRound {
		return ranks
	}
	s := &x.Program.steps[x.step]
	if x.position.folded {
		return append(ranks, s.sockets[x.position.flushed])
	}
	before := len(ranks)
	for _, ref := range s.Src[x.position.arrived:] {
		if peer := int(ref.Index); ref.Place == plan.Peer {
			if local := x.fabric.Local(peer); local == nil || local.Head() == nil {
				ranks = append(ranks, peer)
			}
		}
	}
	if len(ranks) == before {
		for peer := range x.fabric.Size {
			if local := x.fabric.Local(peer); local != nil && local.Unread() {
				ranks = append(ranks, peer)
			}
		}
	}
	return ranks
}

func (x *Executor) scratchStride() int { return min(x.Program.Tile, x.Layout.Longest) }

func (x *Executor) divisor(s *step) int {
	if s.Final && x.spec.Op == dtype.Avg {
		return x.fabric.Size
	}
	return 1
}
