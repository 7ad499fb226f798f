// Command goapi is the benchmarks' worker for the Go API. It follows the method of measure.py,
// and takes the arguments CONTENDER SECONDS CELL...
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gompi/gompi/pg"
)

// doublings is how often float32 test data can double before it overflows.
const doublings = 120

var (
	ctx   = context.Background()
	group *pg.Group
)

func must(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	if len(os.Args) < 4 {
		log.Fatal("this is a worker: run benchmarks/cpu.py")
	}
	seconds, err := strconv.ParseFloat(os.Args[2], 64)
	must(err)
	began := time.Now()
	group, err = pg.Init(ctx)
	must(err)
	ended := time.Now()
	for _, cell := range os.Args[3:] {
		fields := strings.Split(cell, ":")
		bytes, err := strconv.Atoi(fields[1])
		must(err)
		var value float64
		switch fields[0] {
		case "init":
			lastBegan := maximum(float64(began.UnixMicro()))
			value = maximum(float64(ended.UnixMicro())) - lastBegan
		case "idle":
			before := cpuMicros()
			time.Sleep(time.Second)
			value = maximum(cpuMicros() - before)
		default:
			value = sample(newOperation(fields[0], bytes), seconds)
		}
		if group.Rank() == 0 {
			fmt.Println("sample", os.Args[1], cell, value)
		}
	}
	must(group.Close())
}

func maximum(x float64) float64 {
	xs := []float64{x}
	must(pg.AllReduce(ctx, group, xs, pg.Max))
	return xs[0]
}

func cpuMicros() float64 {
	var usage syscall.Rusage
	must(syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e3
}

// sample gives the microseconds of one call, or NaN if the result is wrong.
func sample(op *operation, seconds float64) float64 {
	mine := cycle(group.Rank(), 0)
	fill(op.in, mine)
	runtime.GC() // the last cell's buffers are not this one's cost

	limit := doublings / max(1, math.Log2(float64(group.Size())))
	var warm, spent float64
	batch, calls := 1, 0
	for spent < seconds {
		maximum(0)
		began := time.Now()
		for range batch {
			must(op.call())
		}
		took := maximum(time.Since(began).Seconds())
		if warm < seconds/4 {
			warm += took
		} else {
			spent, calls = spent+took, calls+batch*op.messages
		}
		batch = int(max(1, min(limit, seconds/4/(took/float64(batch)))))
		if op.grows {
			fill(op.in, mine)
		}
	}

	clear(op.out)
	fill(op.in, mine)
	must(op.call())
	wrong := 0.0
	if !op.correct() {
		wrong = 1
	}
	if maximum(wrong) > 0 {
		return math.NaN()
	}
	return spent / float64(calls) * 1e6
}
