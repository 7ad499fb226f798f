package main

import (
	"cmp"
	"log"
	"slices"

	"github.com/gompi/gompi/pg"
)

const (
	period   = 65521
	everyone = -1
)

// An operation is a call bound to its buffers.
type operation struct {
	in, out  []float32
	call     func() error
	correct  func() bool
	grows    bool // repeating it would overflow its input
	messages int  // that one call's time is divided among
}

func newOperation(name string, bytes int) *operation {
	rank, ranks := group.Rank(), group.Size()
	whole, block := max(1, bytes/4), max(1, bytes/4/ranks)
	buffers := func(in, out int) ([]float32, []float32) { return make([]float32, in), make([]float32, out) }
	var in, out []float32
	op := &operation{messages: 1}
	blocksHold := func(position int) bool {
		for source := range ranks {
			if !holds(out[source*block:][:block], source, position) {
				return false
			}
		}
		return true
	}
	switch name {
	case "all_reduce":
		in, op.grows = make([]float32, whole), true
		op.call = func() error { return pg.AllReduce(ctx, group, in, pg.Sum) }
		op.correct = func() bool { return holds(in, everyone, 0) }
	case "reduce":
		in, op.grows = make([]float32, whole), true
		op.call = func() error { return pg.Reduce(ctx, group, in, pg.Sum, 0) }
		op.correct = func() bool { return rank != 0 || holds(in, everyone, 0) }
	case "broadcast":
		in = make([]float32, whole)
		op.call = func() error { return pg.Broadcast(ctx, group, in, 0) }
		op.correct = func() bool { return holds(in, 0, 0) }
	case "all_gather":
		in, out = buffers(block, ranks*block)
		op.call = func() error { return pg.AllGather(ctx, group, out, in) }
		op.correct = func() bool { return blocksHold(0) }
	case "reduce_scatter":
		in, out = buffers(ranks*block, block)
		op.call = func() error { return pg.ReduceScatter(ctx, group, out, in, pg.Sum) }
		op.correct = func() bool { return holds(out, everyone, rank*block) }
	case "all_to_all":
		in, out = buffers(ranks*block, ranks*block)
		op.call = func() error { return pg.AllToAll(ctx, group, out, in) }
		op.correct = func() bool { return blocksHold(rank * block) }
	case "send_recv":
		in, out = buffers(whole, whole)
		op.call, op.messages = func() error { return pingPong(rank, in, out) }, 2
		op.correct = func() bool { return rank > 1 || holds(out, 1-rank, 0) }
	default:
		log.Fatalf("there is no operation %q", name)
	}
	op.in, op.out = in, out
	return op
}

func pingPong(rank int, in, out []float32) error {
	switch rank {
	case 0:
		return cmp.Or(pg.Send(ctx, group, in, 1, 0), pg.Recv(ctx, group, out, 1, 0))
	case 1:
		return cmp.Or(pg.Recv(ctx, group, out, 0, 0), pg.Send(ctx, group, in, 0, 0))
	}
	return nil
}

// cycle gives one period of a source's data from a position on. Sums of these values are exact.
func cycle(source, position int) []float32 {
	values := make([]float32, period)
	for rank := range group.Size() {
		if source != everyone && source != rank {
			continue
		}
		for i := range values {
			h := (uint64(rank)<<32 + uint64((position+i)%period) + 1) * 0x9e3779b97f4a7c15
			h = (h ^ h>>32) * 0xd6e8feb86659fd93
			values[i] += float32(int(h>>44)-1<<19) / (1 << 19)
		}
	}
	return values
}

func fill(xs, values []float32) {
	for chunk := range slices.Chunk(xs, period) {
		copy(chunk, values)
	}
}

func holds(xs []float32, source, position int) bool {
	values := cycle(source, position)
	for chunk := range slices.Chunk(xs, period) {
		if !slices.Equal(chunk, values[:len(chunk)]) {
			return false
		}
	}
	return true
}
