// Command stream averages an array in GPU memory, in the order of a CUDA stream that has a VCI of
// its own. The ranks take a GPU each as far as there are any, and share them beyond that.
//
//	gompi run -n 2 -- go run ./examples/stream
package main

import (
	"context"
	"errors"
	"fmt"
	"log"

	"github.com/gompi/gompi/gpu"
	"github.com/gompi/gompi/pg"
)

func main() {
	ctx := context.Background()
	g, err := pg.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	if err := errors.Join(average(ctx, g), g.Close()); err != nil {
		log.Fatal(err)
	}
}

func average(ctx context.Context, g *pg.Group) error {
	count, err := gpu.Count()
	if err != nil {
		return err
	}
	device, err := gpu.Open(g.Rank() % max(count, 1))
	if err != nil {
		return err
	}
	stream, err := device.NewStream()
	if err != nil {
		return err
	}
	values := []float32{float32(g.Rank()), 10 * float32(g.Rank()), 7}
	array, err := gpu.Alloc[float32](device, len(values))
	if err != nil {
		return err
	}
	if err := array.Upload(stream, values); err != nil {
		return err
	}

	onStream, err := g.Reserve(stream.Handle())
	if err != nil {
		return err
	}
	// This returns once the call is enqueued. The download is behind it on the same stream.
	buffer := pg.Device(array.Address(), array.Len(), pg.Float32)
	if err := onStream.Do(ctx, pg.Call{Kind: pg.KindAllReduce, In: buffer, Op: pg.Avg}); err != nil {
		return err
	}
	// A failure releases the stream too, so the data counts only if the group is still sound.
	if err := errors.Join(array.Download(stream, values), g.Err()); err != nil {
		return err
	}
	fmt.Printf("rank %d has %v\n", g.Rank(), values)
	return errors.Join(onStream.Close(), array.Free(), stream.Close())
}
