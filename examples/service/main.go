// Command service is a search service whose index is sharded over the ranks. Rank 0 takes the
// queries, every rank scores its shard, and a reduction finds the best. Meanwhile another
// goroutine totals the work done, on a VCI of its own.
//
//	gompi run -n 3 -- go run ./examples/service
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math"
	"time"

	"github.com/gompi/gompi/pg"
)

const shardSize = 1000

func main() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	if err := serve(ctx, []float64{3.2, 1499.6, 1e9}); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context, queries []float64) (err error) {
	g, err := pg.Init(ctx)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, g.Close()) }()

	// Collectives on one VCI are matched by their order, so each goroutine needs its own.
	metrics, err := g.Reserve(0)
	if err != nil {
		return err
	}
	scanned, reported := make(chan int, len(queries)), make(chan error, 1)
	go func() { reported <- report(ctx, metrics, scanned) }()

	for _, query := range queries {
		if err = answer(ctx, g, query); err != nil {
			break
		}
		scanned <- shardSize
	}
	close(scanned)
	return errors.Join(err, <-reported)
}

// answer finds the item nearest to rank 0's query. The items are the whole numbers.
func answer(ctx context.Context, g *pg.Group, query float64) error {
	shared := []float64{query}
	if err := pg.Broadcast(ctx, g, shared, 0); err != nil {
		return err
	}
	distance := []float64{math.Inf(1)}
	for item := g.Rank() * shardSize; item < (g.Rank()+1)*shardSize; item++ {
		distance[0] = min(distance[0], math.Abs(float64(item)-shared[0]))
	}
	if err := pg.Reduce(ctx, g, distance, pg.Min, 0); err != nil {
		return err
	}
	if g.Rank() == 0 {
		fmt.Printf("the nearest item to %g is %.1f away\n", query, distance[0])
	}
	return nil
}

func report(ctx context.Context, g *pg.Group, scanned <-chan int) error {
	total := 0
	for items := range scanned {
		sum := []int{items}
		if err := pg.AllReduce(ctx, g, sum, pg.Sum); err != nil {
			return err
		}
		total += sum[0]
	}
	if g.Rank() == 0 {
		fmt.Println("items scanned on all ranks:", total)
	}
	return g.Close()
}
