package gpu

import (
	"unsafe"

	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec/device/kernels"
)

const scaleThreads = 512

// loadScale is part of Bind, since loading a kernel later would wait for parked streams.
func (g *GPU) loadScale() error {
	loaded, err := g.Kernel(kernels.ScalePTX, "gompi_scale_elements")
	if err == nil {
		g.scale = loaded[0]
	}
	return err
}

// Scale enqueues the product of a checked call's input and a factor of one element. It calls the driver.
func (g *GPU) Scale(c *call.Call, factor *buffer.Buffer) error {
	stream, err := g.Inspect(c.Stream)
	if err != nil {
		return err
	}
	from, bytes := c.In.Piece(0)
	to, _ := c.Out.Piece(0)
	params := kernels.ScaleParams{To: uint64(to), From: uint64(from), Bytes: uint64(bytes), Type: uint64(c.In.Type())}
	if host, ok := factor.Contiguous(); ok {
		copy(unsafe.Slice((*byte)(unsafe.Pointer(&params.Factor)), factor.Bytes()), unsafe.Slice((*byte)(host), factor.Bytes()))
	} else {
		if err := Check(&call.Call{In: *factor}, g.Ordinal); err != nil {
			return err
		}
		address, _ := factor.Piece(0)
		params.FactorAddress = uint64(address)
	}
	blocks := min(1+bytes/(16*scaleThreads), 2*stream.Multiprocessors)
	return g.Launch(g.scale, blocks, scaleThreads, c.Stream, unsafe.Pointer(&params))
}
