package pg

import "context"

// Barrier returns once every rank has called it.
func Barrier(ctx context.Context, g *Group) error {
	return g.Do(ctx, Call{Kind: KindBarrier})
}

// AllReduce replaces xs on every rank with the reduction of all ranks' xs.
func AllReduce[T Element](ctx context.Context, g *Group, xs []T, op Op) error {
	return g.Do(ctx, Call{Kind: KindAllReduce, In: Slice(xs), Op: op, Scale: 1})
}

// Reduce replaces xs on the root with the reduction of all ranks' xs, and leaves the others' alone.
func Reduce[T Element](ctx context.Context, g *Group, xs []T, op Op, root int) error {
	return g.Do(ctx, Call{Kind: KindReduce, In: Slice(xs), Op: op, Scale: 1, Root: root})
}

// Broadcast copies the root's xs to every rank.
func Broadcast[T Element](ctx context.Context, g *Group, xs []T, root int) error {
	return g.Do(ctx, Call{Kind: KindBroadcast, In: Slice(xs), Root: root})
}

// AllGather fills all with every rank's mine, in rank order.
func AllGather[T Element](ctx context.Context, g *Group, all, mine []T) error {
	return g.Do(ctx, Call{Kind: KindAllGather, In: Slice(mine), Out: Slice(all)})
}

// Gather fills the root's all with every rank's mine, in rank order. Other ranks may pass nil.
func Gather[T Element](ctx context.Context, g *Group, all, mine []T, root int) error {
	return g.Do(ctx, Call{Kind: KindGather, In: Slice(mine), Out: Slice(all), Root: root})
}

// ReduceScatter reduces all across the ranks and gives block i of the result to rank i's mine.
func ReduceScatter[T Element](ctx context.Context, g *Group, mine, all []T, op Op) error {
	return g.Do(ctx, Call{Kind: KindReduceScatter, In: Slice(all), Out: Slice(mine), Op: op, Scale: 1})
}

// Scatter gives block i of the root's all to rank i's mine. Other ranks may pass nil for all.
func Scatter[T Element](ctx context.Context, g *Group, mine, all []T, root int) error {
	return g.Do(ctx, Call{Kind: KindScatter, In: Slice(all), Out: Slice(mine), Root: root})
}

// AllToAll sends block i of in to rank i, and fills block i of out from rank i.
func AllToAll[T Element](ctx context.Context, g *Group, out, in []T) error {
	return g.Do(ctx, Call{Kind: KindAllToAll, In: Slice(in), Out: Slice(out)})
}

// Send sends xs to a peer. It returns when xs may be reused, which for a large message is after
// the peer has begun to receive it.
func Send[T Element](ctx context.Context, g *Group, xs []T, peer, tag int) error {
	return g.Do(ctx, Call{Kind: KindSend, In: Slice(xs), Peer: peer, Tag: tag})
}

// Recv receives a peer's oldest message with this tag into the start of xs. To learn the sender
// or the length, use Group.Start and the Work's Source and Count.
func Recv[T Element](ctx context.Context, g *Group, xs []T, peer, tag int) error {
	return g.Do(ctx, Call{Kind: KindRecv, Out: Slice(xs), Peer: peer, Tag: tag})
}
