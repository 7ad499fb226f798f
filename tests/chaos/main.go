// Command chaos runs random jobs with random faults, and fails on any hang, crash, leak, wrong
// result or wrong error. A seed and a job's number decide all but the timing.
//
//	go run ./tests/chaos -jobs 1000 -seed 7
//	go run ./tests/chaos -jobs 50 -device
//	go run ./tests/chaos -soak
package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// rankVariable makes this program a rank. It holds the order for its job.
const rankVariable = "GOMPI_CHAOS_ORDER"

type options struct {
	seed                  uint64
	first, jobs, parallel int
	device, soak, verbose bool
	collectives           int
	env                   []string // of the ranks
}

func main() {
	if order := os.Getenv(rankVariable); order != "" {
		os.Exit(runRank(order))
	}
	o := options{env: os.Environ()}
	flag.Uint64Var(&o.seed, "seed", 1, "the seed of all jobs")
	flag.IntVar(&o.jobs, "jobs", 100, "how many jobs to run")
	flag.IntVar(&o.first, "first", 0, "the number of the first job")
	flag.IntVar(&o.parallel, "parallel", 4, "how many jobs run at once")
	flag.BoolVar(&o.device, "device", false, "use CUDA buffers, with the libcuda.so.1 that the loader finds")
	flag.BoolVar(&o.soak, "soak", false, "run many collectives on each link, and check that memory stays flat")
	flag.IntVar(&o.collectives, "collectives", 1_000_000, "how many collectives a soak runs")
	flag.BoolVar(&o.verbose, "v", false, "describe each job")
	flag.Parse()
	if flag.NArg() > 0 || o.jobs < 1 || o.first < 0 || o.parallel < 1 || o.collectives < 10 {
		fmt.Fprintln(os.Stderr, "chaos takes no arguments, and its counts must be positive; see -help")
		os.Exit(2)
	}
	if !run(o, os.Stdout) {
		os.Exit(1)
	}
}

// run reports whether every job behaved.
func run(o options, out io.Writer) bool {
	if o.soak {
		return soak(o, out)
	}
	var (
		next    atomic.Int64
		mu      sync.Mutex
		totals  = newSummary()
		workers sync.WaitGroup
		began   = time.Now()
	)
	for range o.parallel {
		workers.Go(func() {
			for n := int(next.Add(1)) - 1; n < o.jobs; n = int(next.Add(1)) - 1 {
				j := newJob(order{Seed: o.seed, Number: o.first + n, Device: o.device})
				ranks := launch(j, o.env)
				mu.Lock()
				if err := totals.add(j, ranks); err != nil {
					_, _ = fmt.Fprintf(out, "FAIL %v\n%v\n%sreplay with: %s\n\n", j, err, transcript(ranks), j.replay())
				} else if o.verbose {
					_, _ = fmt.Fprintf(out, "ok   %v\n", j)
				}
				mu.Unlock()
			}
		})
	}
	workers.Wait()
	_, _ = fmt.Fprintf(out, "%d jobs with seed %d in %v: %d failed\n%v", o.jobs, o.seed, time.Since(began).Round(time.Second), totals.failed, totals)
	return totals.failed == 0
}

func (j *job) replay() string {
	return fmt.Sprintf("go run ./tests/chaos -seed %d -first %d -jobs 1 -v -device=%s", j.Seed, j.Number, strconv.FormatBool(j.Device))
}
