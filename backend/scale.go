package backend

import (
	"slices"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/dtype"
)

// Scale enqueues the product of in and factor on this rank's device. No peer takes part.
func (v *View) Scale(out, in, factor buffer.Buffer, stream uintptr) error {
	if err := checkScale(&out, &in, &factor); err != nil || in.Len() == 0 {
		return err
	}
	request := call.Call{In: in, Out: out, Stream: stream}
	g, err := v.c.device.check(&request)
	if err != nil {
		return err
	}
	return g.Scale(&request, &factor)
}

func checkScale(out, in, factor *buffer.Buffer) error {
	switch t := in.Type(); {
	case !in.Present() || slices.Contains([]dtype.Type{dtype.Bool, dtype.Complex64, dtype.Complex128}, t):
		return fault.Argumentf("only integers and real floats can be scaled, and not %v", t)
	case out.Type() != t || out.Len() != in.Len() || factor.Type() != t || factor.Len() != 1:
		return fault.Argumentf("scaling %d elements of %v needs an output of as many, and a factor of one", in.Len(), t)
	case in.Len() == 0:
		return nil
	case !in.OnDevice() || !out.OnDevice() || max(in.Pieces(), out.Pieces()) > 1:
		return fault.Argumentf("only contiguous device buffers can be scaled")
	}
	if _, contiguous := factor.Contiguous(); !contiguous && !factor.OnDevice() {
		return fault.Argumentf("the factor of scaling cannot be a joined buffer")
	}
	from, bytes := in.Piece(0)
	if to, _ := out.Piece(0); to != from && to < from+uintptr(bytes) && from < to+uintptr(bytes) {
		return fault.Argumentf("the input and the output of scaling overlap, and are not the same")
	}
	return nil
}
