package device

import (
	"unsafe"

	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/planning/plan"
)

// An area holds a state and two halves for eager calls, and the same for replays: the host cannot
// order a replay against anything.
const (
	eagerHalf  = 40 << 20
	replayHalf = 8<<20 - stagingAt
	replayAt   = stagingAt + 2*eagerHalf
	areaBytes  = replayAt + stagingAt + 2*replayHalf
)

const (
	// ownGPUBlocks keeps a link to other GPUs busy and leaves most multiprocessors to the model.
	ownGPUBlocks = 32
	// blockBytes is the least that is worth a block of its own.
	blockBytes = 16 << 10
	// fusedBytes is the most that ranks which run at once on one GPU do in a single launch.
	fusedBytes = 2 << 20
)

// sharing is how the group's ranks share GPUs. All ranks find the same, but for here.
type sharing struct {
	any    bool // some GPU has several ranks
	turns  bool // and they take turns on it
	oneGPU bool
	here   int // ranks on this rank's GPU
}

// splits chooses two shots over one. Each rank then reads 2/n of what it would, after one more wait.
func (s sharing) splits(c *call.Call, size int) bool {
	bytes := c.Count * c.Type.Size()
	switch {
	case size == 2:
		// Remote traffic is the same either way, and two shots save local traffic.
		return c.Kind == plan.AllReduce && !s.turns && bytes > 4<<20
	case s.turns && s.oneGPU:
		// Nothing is remote, and a wait costs as much as a gigabyte of traffic.
		return c.Kind == plan.AllReduce && size > 4 && bytes > 16<<20
	case s.turns:
		return bytes > 8<<20
	}
	return bytes > 256<<10
}

// prepareDirect fills q.params for c. It fails if the buffers have too many pieces.
func (q *Queue) prepareDirect(c *call.Call, captured bool) bool {
	size := len(q.neighbours)
	key := loweredKey{c.Kind, c.Root, c.Kind.WholeBuffer() && q.sharing.splits(c, size)}
	if q.latest == nil || q.latestKey != key {
		if q.lowered[key] == nil {
			q.lowered[key] = lower(key, size, q.Rank)
			q.Log.Info("direct CUDA path", "operation", c.Kind, "algorithm", q.lowered[key].plan.Algorithm)
		}
		q.latestKey, q.latest = key, q.lowered[key]
	}
	l, p := q.latest, &q.params
	stepBytes := len(l.steps) * int(unsafe.Sizeof(stepParams{}))
	paramBytes := int(unsafe.Sizeof(p.callHead)) + stepBytes + (c.In.Pieces()+c.Out.Pieces())*int(unsafe.Sizeof(pieceParams{}))
	if paramBytes >= largeCallBytes {
		return false
	}
	q.layout.Set(c, size, l.plan.Parts)
	q.fillHead(c, l, captured)
	steps := unsafe.Slice((*stepParams)(unsafe.Pointer(&p.tail)), len(l.steps))
	for i := range l.steps {
		s := &l.steps[i]
		steps[i] = s.params
		steps[i].bytes = q.layout.Length(&l.plan.Steps[i])
		steps[i].in, steps[i].out = q.layout.In.Offset(s.inBlock), q.layout.Out.Offset(s.outBlock)
	}
	pieces := unsafe.Slice((*pieceParams)(unsafe.Pointer(&p.tail[stepBytes/8])), c.In.Pieces()+c.Out.Pieces())
	fillPieces(pieces, &c.In)
	fillPieces(pieces[c.In.Pieces():], &c.Out)
	switch {
	case p.parked == 0 && p.rounds == 1 && size > 1 && !key.split && isTiny(c, pieces):
		q.kernel, q.threads = q.gpu.tinyCall, min((c.In.Bytes()+511)/512*32, blockThreads)
	case paramBytes <= smallCallBytes:
		q.kernel, q.threads = q.gpu.smallCall, blockThreads
	default:
		q.kernel, q.threads = q.gpu.largeCall, blockThreads
	}
	return true
}

// isTiny reports whether kernels/tiny.cuh can run a call.
func isTiny(c *call.Call, pieces []pieceParams) bool {
	return c.Kind == plan.AllReduce && (c.Op == dtype.Sum || c.Op == dtype.Avg) &&
		(c.Type == dtype.Float32 || c.Type == dtype.BFloat16 || c.Type == dtype.Float16) &&
		len(pieces) == 2 && pieces[0].end <= blockBytes && (pieces[0].address|pieces[1].address|uintptr(pieces[0].end))%4 == 0
}

func (q *Queue) fillHead(c *call.Call, l *lowered, captured bool) {
	p := &q.params.callHead
	p.flags, p.bells, p.halfBytes = 0, q.bells, eagerHalf
	at := uintptr(0)
	if captured {
		p.flags, p.bells, p.halfBytes, at = callCaptured, q.bells+4*MaxRanks, replayHalf, replayAt
	}
	for rank, m := range q.mappings {
		p.area[rank] = m.address + at
	}
	p.tile = int(p.halfBytes) / l.slots &^ 255
	if q.SlotBytes > 0 {
		p.tile = q.SlotBytes &^ 15
	}
	p.signals, p.scale, p.rounds = q.copier.pinned.address, c.Scale, uint32(q.layout.Rounds(p.tile))
	p.rank, p.size, p.barriersPerRound = uint8(q.Rank), uint8(len(q.neighbours)), uint8(l.barriers)
	p.dtype, p.op, p.steps, p.inPieces = uint8(c.Type), uint8(c.Op), uint8(len(l.steps)), uint8(c.In.Pieces())
	uneven := c.Uneven && c.Kind == plan.AllToAll
	if uneven {
		p.flags |= callUneven
	}
	if q.sharing.oneGPU {
		p.flags |= callOneGPU
	}
	switch {
	case q.sharing.turns:
		p.parked = mostLaunches
	case q.sharing.any && (uneven || c.Count*c.Type.Size() > fusedBytes):
		p.parked = 1 // a large grid must not spin for a late rank, but once all are there it may
	default:
		p.parked = 0
	}
	q.blocks = min(max(min(q.layout.Longest, p.tile)/blockBytes, 1), q.mostBlocks())
}

// mostBlocks lets every rank's grid be resident at once, which a launch that spins needs. Each
// multiprocessor holds two blocks, so there is room for a second call beside it.
func (q *Queue) mostBlocks() int {
	multiprocessors := q.gpu.Info.Multiprocessors
	switch {
	case q.sharing.here == 1:
		return max(min(ownGPUBlocks, multiprocessors/4), 1)
	case q.sharing.turns:
		return multiprocessors
	case q.params.parked == 0:
		// This grid spins for late ranks, perhaps beside those of many other VCIs.
		return max(multiprocessors/(4*q.sharing.here), 1)
	}
	return max(multiprocessors/q.sharing.here, 1)
}

func fillPieces(pieces []pieceParams, b *buffer.Buffer) {
	end := 0
	for i := range b.Pieces() {
		address, bytes := b.Piece(i)
		end += bytes
		pieces[i] = pieceParams{address, end}
	}
}

// launchDirect enqueues what prepareDirect left in q.params. It calls the driver.
func (q *Queue) launchDirect(stream uintptr, ticket uint32) error {
	p := &q.params
	last := min(p.rounds*uint32(p.barriersPerRound), p.parked)
	p.ticket = ticket
	for p.stage = 0; p.stage <= last; p.stage++ {
		if p.stage > 0 {
			if err := q.gpu.WaitValue(stream, p.bells+4*uintptr(q.Rank), 1); err != nil {
				return err
			}
		}
		if p.stage == last {
			p.flags |= callLastLaunch
		}
		if err := q.gpu.Launch(q.kernel, q.blocks, q.threads, stream, unsafe.Pointer(p)); err != nil {
			return err
		}
	}
	return nil
}
