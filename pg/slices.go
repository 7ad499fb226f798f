package pg

import (
	"context"
	"math"
	"unsafe"

	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/planning/plan"
)

// onSlices is Group.Do without the cost of building a Call. rank is the root or the peer.
func onSlices[T Element](ctx context.Context, g *Group, kind plan.Kind, op Op, out, in []T, rank, tag int) error {
	var p call.Plain
	width := int(unsafe.Sizeof(in[0]))
	p.Kind, p.Op, p.Type, p.Rank, p.Tag, p.Scale = kind, dtype.Op(op), typeOf[T](), rank, tag, math.Float64bits(1)
	p.In, p.InBytes = unsafe.Pointer(unsafe.SliceData(in)), len(in)*width
	p.Out, p.OutBytes = unsafe.Pointer(unsafe.SliceData(out)), len(out)*width
	return g.view.DoPlain(ctx, &p)
}

// Barrier returns once every rank has called it.
func Barrier(ctx context.Context, g *Group) error {
	return onSlices[byte](ctx, g, plan.Barrier, 0, nil, nil, 0, 0)
}

// AllReduce replaces xs on every rank with the reduction of all ranks' xs.
func AllReduce[T Element](ctx context.Context, g *Group, xs []T, op Op) error {
	return onSlices(ctx, g, plan.AllReduce, op, xs, xs, 0, 0)
}

// Reduce replaces xs on the root with the reduction of all ranks' xs, and leaves the others' alone.
func Reduce[T Element](ctx context.Context, g *Group, xs []T, op Op, root int) error {
	return onSlices(ctx, g, plan.Reduce, op, xs, xs, root, 0)
}

// Scan replaces xs on rank r with the reduction of the xs of ranks 0 to r.
func Scan[T Element](ctx context.Context, g *Group, xs []T, op Op) error {
	return onSlices(ctx, g, plan.Scan, op, xs, xs, 0, 0)
}

// ExclusiveScan replaces xs on rank r with the reduction of the xs of the ranks below r, and leaves
// that of rank 0 alone.
func ExclusiveScan[T Element](ctx context.Context, g *Group, xs []T, op Op) error {
	return onSlices(ctx, g, plan.ExclusiveScan, op, xs, xs, 0, 0)
}

// Broadcast copies the root's xs to every rank.
func Broadcast[T Element](ctx context.Context, g *Group, xs []T, root int) error {
	return onSlices(ctx, g, plan.Broadcast, 0, xs, xs, root, 0)
}

// AllGather fills all with every rank's mine, in rank order.
func AllGather[T Element](ctx context.Context, g *Group, all, mine []T) error {
	return onSlices(ctx, g, plan.AllGather, 0, all, mine, 0, 0)
}

// Gather fills the root's all with every rank's mine, in rank order. Other ranks may pass nil.
func Gather[T Element](ctx context.Context, g *Group, all, mine []T, root int) error {
	return onSlices(ctx, g, plan.Gather, 0, all, mine, root, 0)
}

// ReduceScatter reduces all across the ranks and gives block i of the result to rank i's mine.
func ReduceScatter[T Element](ctx context.Context, g *Group, mine, all []T, op Op) error {
	return onSlices(ctx, g, plan.ReduceScatter, op, mine, all, 0, 0)
}

// Scatter gives block i of the root's all to rank i's mine. Other ranks may pass nil for all.
func Scatter[T Element](ctx context.Context, g *Group, mine, all []T, root int) error {
	return onSlices(ctx, g, plan.Scatter, 0, mine, all, root, 0)
}

// AllToAll sends block i of in to rank i, and fills block i of out from rank i.
func AllToAll[T Element](ctx context.Context, g *Group, out, in []T) error {
	return onSlices(ctx, g, plan.AllToAll, 0, out, in, 0, 0)
}

// Send sends xs to a peer. It returns when xs may be reused, which for a large message is after
// the peer has begun to receive it.
func Send[T Element](ctx context.Context, g *Group, xs []T, peer, tag int) error {
	return onSlices(ctx, g, plan.Send, 0, nil, xs, peer, tag)
}

// Recv receives a peer's oldest message with this tag into the start of xs. To learn the sender
// or the length, use Group.Start and the Work's Source and Count.
func Recv[T Element](ctx context.Context, g *Group, xs []T, peer, tag int) error {
	return onSlices(ctx, g, plan.Recv, 0, xs, nil, peer, tag)
}
