package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/gompi/gompi/pg"
)

// Memory may settle by this much in KiB. One leaked byte for each of a million calls is more
// than the first.
const (
	heapSlack     = 256
	residentSlack = 8 << 10
)

// usage is a process's memory in KiB.
type usage struct{ Heap, Resident int }

func measure() usage {
	debug.FreeOSMemory()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	var size, resident int
	statm, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(statm), &size, &resident)
	return usage{int(stats.HeapAlloc >> 10), resident * os.Getpagesize() >> 10}
}

// newSoak is two ranks on shared memory (number 0) or TCP (1), and steps for them to repeat.
func newSoak(o order) *job {
	j := &job{order: o, hosts: []int{0, o.Number}, onDevice: []bool{o.Device, o.Device}, fault: none, second: -1}
	for random := rand.New(rand.NewPCG(o.Seed, 0)); len(j.steps) < min(1000, o.Soak/10); {
		if s := newStep(random, len(j.steps), 2, 2000); s.kind != pg.KindSend {
			j.steps = append(j.steps, s)
		}
	}
	return j
}

func (r *rank) soak(g *pg.Group, operations []*operation) error {
	for n := 1; n <= r.Soak; n++ {
		o := operations[n%len(operations)]
		err := o.reset()
		if err == nil {
			err = o.begin(r.ctx, g)
		}
		if err == nil {
			err = o.finish(r.ctx)
		}
		if err != nil {
			g.Abort()
			return err
		}
		if n == r.Soak/5 || n == r.Soak {
			r.Memory = append(r.Memory, measure())
		}
	}
	runtime.KeepAlive(operations)
	return nil
}

func soak(o options, out io.Writer) (flat bool) {
	flat = true
	for number, link := range []string{"shared memory", "TCP"} {
		j, began := newSoak(order{Seed: o.seed, Number: number, Device: o.device, Soak: o.collectives}), time.Now()
		ranks := launch(j, o.env)
		if err := judge(j, ranks); err != nil {
			_, _ = fmt.Fprintf(out, "FAIL on %s: %v\n%s", link, err, transcript(ranks))
			return false
		}
		_, _ = fmt.Fprintf(out, "%d collectives on %s in %v\n", o.collectives, link, time.Since(began).Round(time.Second))
		for id, r := range ranks {
			early, last, verdict := r.Memory[0], r.Memory[1], "flat"
			if last.Heap > early.Heap+heapSlack || last.Resident > early.Resident+residentSlack {
				flat, verdict = false, "FAIL"
			}
			_, _ = fmt.Fprintf(out, "  rank %d: heap %d to %d KiB, resident %d to %d KiB: %s\n", id, early.Heap, last.Heap, early.Resident, last.Resident, verdict)
		}
	}
	return flat
}
