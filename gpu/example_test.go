package gpu_test

import (
	"errors"
	"fmt"
	"log"

	"github.com/gompi/gompi/gpu"
)

func Example() {
	device, err := gpu.Open(0)
	if err != nil {
		log.Fatal(err)
	}
	xs := []float32{1, 2, 3}
	array, err := gpu.Alloc[float32](device, len(xs))
	if err != nil {
		log.Fatal(err)
	}
	stream := device.DefaultStream()
	if err := array.Upload(stream, xs); err != nil {
		log.Fatal(err)
	}
	// Collectives take pg.Device(array.Address(), array.Len(), pg.Float32).
	if err := errors.Join(array.Download(stream, xs), array.Free()); err != nil {
		log.Fatal(err)
	}
	fmt.Println(xs)
}
