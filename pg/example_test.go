package pg_test

import (
	"context"
	"fmt"
	"log"
	"sync"

	"github.com/gompi/gompi/pg"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// onRanks runs a job whose ranks are goroutines. A job of processes just calls pg.Init(ctx).
func onRanks(size int, body func(ctx context.Context, g *pg.Group)) {
	ctx, here := context.Background(), pg.WithAddress("127.0.0.1", 0)
	ticket, err := pg.NewTicket(here)
	check(err)
	var ranks sync.WaitGroup
	for rank := range size {
		ranks.Go(func() {
			g, err := pg.Init(ctx, here, pg.WithTicket(ticket), pg.WithRank(rank, size))
			check(err)
			body(ctx, g)
			check(g.Close())
		})
	}
	ranks.Wait()
}

func ExampleAllReduce() {
	onRanks(3, func(ctx context.Context, g *pg.Group) {
		xs := []float32{1, float32(g.Rank())}
		check(pg.AllReduce(ctx, g, xs, pg.Sum))
		if g.Rank() == 0 {
			fmt.Println(xs)
		}
	})
	// Output: [3 3]
}

func ExampleGroup_Do_uneven() {
	onRanks(3, func(ctx context.Context, g *pg.Group) {
		mine, all := []int32{int32(g.Rank()), int32(g.Rank())}[:g.Rank()], make([]int32, 3)
		check(g.Do(ctx, pg.Call{Kind: pg.KindAllGather, In: pg.Slice(mine), Out: pg.Slice(all), OutCounts: []int{0, 1, 2}}))
		if g.Rank() == 0 {
			fmt.Println(all)
		}
	})
	// Output: [1 2 2]
}

func ExampleGroup_Start() {
	onRanks(2, func(ctx context.Context, g *pg.Group) {
		if g.Rank() == 1 {
			check(pg.Send(ctx, g, []byte("hello"), 0, 7))
			return
		}
		inbox := make([]byte, 100)
		w, err := g.Start(pg.Call{Kind: pg.KindRecv, Out: pg.Slice(inbox), Peer: pg.AnyRank, Tag: 7})
		check(err)
		check(w.Wait(ctx))
		fmt.Printf("%s from rank %d\n", inbox[:w.Count()], w.Source())
	})
	// Output: hello from rank 1
}

func ExampleJoin() {
	onRanks(2, func(ctx context.Context, g *pg.Group) {
		weights, bias := []float64{1, 2 * float64(g.Rank())}, []float64{float64(g.Rank())}
		check(g.Do(ctx, pg.Call{Kind: pg.KindAllReduce, In: pg.Join(pg.Slice(weights), pg.Slice(bias)), Op: pg.Avg}))
		if g.Rank() == 0 {
			fmt.Println(weights, bias)
		}
	})
	// Output: [1 1] [0.5]
}

func ExampleGroup_Split() {
	onRanks(4, func(ctx context.Context, g *pg.Group) {
		half, err := g.Split(ctx, g.Rank()%2, 0)
		check(err)
		if g.Rank() == 3 {
			fmt.Println("rank", half.Rank(), "of", half.Ranks())
		}
		check(half.Close())
	})
	// Output: rank 1 of [1 3]
}

func ExampleScatter() {
	onRanks(3, func(ctx context.Context, g *pg.Group) {
		var all []int32 // needed on the root only
		if g.Rank() == 0 {
			all = []int32{10, 20, 30}
		}
		mine := make([]int32, 1)
		check(pg.Scatter(ctx, g, mine, all, 0))
		mine[0] += int32(g.Rank())
		check(pg.Gather(ctx, g, all, mine, 0))
		if g.Rank() == 0 {
			fmt.Println(all)
		}
	})
	// Output: [10 21 32]
}
