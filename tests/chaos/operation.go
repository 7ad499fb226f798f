package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/gompi/gompi/gpu"
	"github.com/gompi/gompi/pg"
)

// errWrong marks what no fault excuses.
var errWrong = errors.New("wrong result")

// memory is where a rank keeps its buffers. The zero value is the host.
type memory struct {
	device        *gpu.Device
	calls, copies *gpu.Stream
}

// openDevice gives each rank a GPU of its own as far as there are any.
func openDevice(rank int) (m memory, err error) {
	count, err := gpu.Count()
	if err != nil {
		return m, err
	}
	if m.device, err = gpu.Open(rank % max(count, 1)); err != nil {
		return m, err
	}
	if m.calls, err = m.device.NewStream(); err == nil {
		m.copies, err = m.device.NewStream()
	}
	return m, err
}

// array is a buffer in either memory. On a device, words is its image.
type array struct {
	memory
	words    []uint32
	onDevice *gpu.Array[uint32]
}

func (m memory) array(count int) (*array, error) {
	a := &array{memory: m, words: make([]uint32, count)}
	var err error
	if m.device != nil {
		a.onDevice, err = gpu.Alloc[uint32](m.device, count)
	}
	return a, err
}

func (a *array) buffer(t pg.Type) pg.Buffer {
	if a.onDevice != nil {
		return pg.Device(a.onDevice.Address(), len(a.words), t)
	}
	return pg.Slice(a.words).As(t)
}

func (a *array) commit() error {
	if a.onDevice == nil {
		return nil
	}
	return a.onDevice.Upload(a.copies, a.words)
}

func (a *array) check(what string, want []uint32) error {
	if a.onDevice != nil {
		if err := a.onDevice.Download(a.copies, a.words); err != nil {
			return err
		}
	}
	for i := range want {
		if a.words[i] != want[i] {
			return fmt.Errorf("%w: element %d of %d in the %s is %#x, not %#x", errWrong, i, len(want), what, a.words[i], want[i])
		}
	}
	return nil
}

// operation is a step on one rank, with its buffers.
type operation struct {
	step
	given, want []uint32
	in, out     *array
	requests    []pg.Call
	works       []*pg.Work
}

func (m memory) operation(s step, rank int) (o *operation, err error) {
	o = &operation{step: s}
	o.given, o.want = s.data(rank)
	if o.in, err = m.array(len(o.given)); err != nil {
		return nil, err
	}
	o.out = o.in
	if !s.inPlace || !slices.Contains([]pg.Kind{pg.KindAllReduce, pg.KindBroadcast, pg.KindAllToAll}, s.kind) {
		if o.out, err = m.array(len(o.want)); err != nil {
			return nil, err
		}
	}
	var stream pg.Stream
	if m.device != nil {
		stream = m.calls.Handle()
	}
	o.requests = s.calls(rank, o.in.buffer(s.typ), o.out.buffer(s.typ), stream)
	return o, o.reset()
}

// reset fills the input, and the output with what no result is.
func (o *operation) reset() error {
	for i := range o.out.words {
		o.out.words[i] = 0xdeadbeef
	}
	copy(o.in.words, o.given)
	return errors.Join(o.out.commit(), o.in.commit())
}

func (o *operation) begin(ctx context.Context, g *pg.Group) error {
	o.works = o.works[:0]
	if !o.async && o.in.device == nil && len(o.requests) == 1 {
		return g.Do(ctx, o.requests[0])
	}
	for _, c := range o.requests {
		w, err := g.Start(c)
		if err != nil {
			return err
		}
		o.works = append(o.works, w)
	}
	return nil
}

// finish waits for the operation, and checks the buffers if it claims success.
func (o *operation) finish(ctx context.Context) (err error) {
	for _, w := range o.works {
		if failure := w.Wait(ctx); failure != nil {
			err = failure
		}
	}
	if err != nil {
		return err
	}
	if err = o.out.check("output", o.want); err == nil && o.in != o.out {
		err = o.in.check("input", o.given)
	}
	if err != nil {
		return fmt.Errorf("step %d, %v: %w", o.number, o.kind, err)
	}
	return nil
}
