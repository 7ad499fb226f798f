package direct

import (
	"errors"
	"unsafe"

	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/exec/device/gpu"
	"github.com/gompi/gompi/internal/exec/device/kernels"
	"github.com/gompi/gompi/internal/planning/algo"
	"github.com/gompi/gompi/internal/planning/plan"
)

// ErrTooManyPieces says that a call's parameters do not fit in a launch.
var ErrTooManyPieces = errors.New("its buffers have too many parts")

// Prepare works out the launches of a call, for Enqueue. The path must be connected.
func (p *Path) Prepare(c *call.Call, stream gpu.Stream) error {
	if c.Kind.Scans() {
		return errors.New("the kernels have no scans")
	}
	program := p.program(c)
	stepBytes := len(program.steps) * int(unsafe.Sizeof(kernels.Step{}))
	p.paramBytes = int(unsafe.Sizeof(p.params.Call)) + stepBytes + (c.In.Pieces()+c.Out.Pieces())*int(unsafe.Sizeof(kernels.Piece{}))
	if p.paramBytes >= int(unsafe.Sizeof(p.params)) {
		return ErrTooManyPieces
	}
	p.layout.Set(c, p.lane.Size, program.parts)
	p.setRegion(stream.Capture != 0)
	p.setOperation(c, program)
	p.setGrid(c, program, min(stream.Multiprocessors, p.multiprocessors))
	steps := unsafe.Slice((*kernels.Step)(unsafe.Pointer(&p.params.Tail)), len(program.steps))
	for i := range program.steps {
		s := &program.steps[i]
		steps[i] = s.params
		steps[i].Bytes, steps[i].In, steps[i].Out = p.layout.Length(s.source), p.layout.In.Offset(s.inBlock), p.layout.Out.Offset(s.outBlock)
	}
	pieces := unsafe.Slice((*kernels.Piece)(unsafe.Pointer(&p.params.Tail[stepBytes/8])), c.In.Pieces()+c.Out.Pieces())
	fillPieces(pieces, &c.In)
	fillPieces(pieces[c.In.Pieces():], &c.Out)
	return nil
}

// program gives the lowered plan that algo chooses for a call.
func (p *Path) program(c *call.Call) *program {
	shape := algo.Shape{Kind: c.Kind, Root: c.Root, Bytes: c.Count * c.Type.Size()}
	sumsFloats := (c.Op == dtype.Sum || c.Op == dtype.Avg) && (c.Type == dtype.Float32 || c.Type == dtype.BFloat16 || c.Type == dtype.Float16)
	oneTile := p.lane.SlotBytes == 0 || shape.Bytes <= p.lane.SlotBytes
	key := programKey{p.devices.Choose(shape, sumsFloats && oneTile), c.Kind, c.Root}
	if p.latest == nil || p.latest.programKey != key {
		if p.programs[key] == nil {
			p.programs[key] = lower(key, p.lane.Size, p.lane.Rank)
			p.lane.Log.Info("algorithm chosen for the GPUs", "operation", c.Kind, "algorithm", key.algorithm)
		}
		p.latest = p.programs[key]
	}
	return p.latest
}

func (p *Path) setOperation(c *call.Call, program *program) {
	params := &p.params.Call
	params.Rank, params.Size, params.Mapped = uint8(p.lane.Rank), uint8(p.lane.Size), p.mapped
	params.Type, params.Op, params.Scale, params.InPieces = uint8(c.Type), uint8(c.Op), c.Scale, uint8(c.In.Pieces())
	params.BarriersPerRound, params.PhaseStart = uint8(program.barriers), program.phaseStart
	if c.Uneven && c.Kind == plan.AllToAll {
		params.Flags |= kernels.CallUneven
	}
	if gpu.UsesManagedMemory() {
		params.Flags |= kernels.CallManaged
	}
	if p.devices.OneGPU && !p.devices.ThroughHost {
		params.Flags |= kernels.CallOneGPU
	}
}

func fillPieces(pieces []kernels.Piece, b *buffer.Buffer) {
	end := 0
	for i := range b.Pieces() {
		address, bytes := b.Piece(i)
		end += bytes
		pieces[i] = kernels.Piece{Address: address, End: end}
	}
}
