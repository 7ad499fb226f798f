package main

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/gompi/gompi/pg"
)

// order is all that a rank needs to work out its job.
type order struct {
	Seed   uint64
	Number int
	Device bool
	// Soak, if not zero, is a number of collectives. Number then chooses the link.
	Soak int
}

// fault is what goes wrong in a job.
type fault string

const (
	none     fault = "none"
	kill     fault = "kill"     // the culprit is killed, and the others may shrink
	mismatch fault = "mismatch" // it makes another call
	abort    fault = "abort"    // it aborts from another goroutine
	stop     fault = "stop"     // it is stopped for a moment
	late     fault = "late"     // it keeps the others waiting
	cut      fault = "cut"      // its host is cut from one other, and all shrink
)

var faults = []fault{none, kill, mismatch, abort, stop, late, cut}

// lateness is long enough to measure what waiting costs.
const lateness = 1500 * time.Millisecond

// job is the same on the launcher and on every rank.
type job struct {
	order
	hosts    []int
	onDevice []bool
	tiny     bool // slots, and counters that wrap
	steps    []step

	fault   fault
	culprit int
	at      int           // the step at which it strikes
	after   time.Duration // and how long into it
	odd     step          // the culprit's step in a mismatch
	shrink  bool
	second  int // a rank that dies while the others shrink, or -1

	otherHost int // of a cut
	oneWay    bool
}

func newJob(o order) *job {
	random := rand.New(rand.NewPCG(o.Seed, uint64(o.Number)))
	j := &job{order: o, tiny: random.IntN(4) == 0, second: -1}
	sizes, longest := []int{2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 8, 9, 12}, 1<<19
	if o.Device {
		sizes = sizes[:8] // each process takes a second to make its context
	}
	size := pick(random, sizes...)
	if j.tiny {
		longest = 1 << 12
	}
	for rank, links := 0, random.IntN(3); rank < size; rank++ {
		j.hosts = append(j.hosts, [...]int{0, rank, random.IntN(size/2 + 1)}[links])
		j.onDevice = append(j.onDevice, o.Device && random.IntN(8) > 0)
	}
	for number := range 4 + random.IntN(20) {
		j.steps = append(j.steps, newStep(random, number, size, longest/size))
	}

	j.fault = pick(random, none, none, none, none, none, kill, kill, kill, kill, kill, kill, mismatch, mismatch, mismatch, mismatch, mismatch, abort, abort, stop, late)
	j.culprit, j.at, j.after = random.IntN(size), random.IntN(len(j.steps)), time.Duration(spread(random, 4000))*time.Microsecond
	if size > 2 && !o.Device && random.IntN(12) == 0 {
		j.fault = cut
	}
	switch s := &j.steps[j.at]; j.fault {
	case cut:
		hosts := min(size, 3+random.IntN(2))
		for rank := range j.hosts {
			j.hosts[rank] = rank % hosts
		}
		j.shrink, j.oneWay, j.otherHost = true, random.IntN(2) == 0, (j.hosts[j.culprit]+1+random.IntN(hosts-1))%hosts
	case kill:
		if j.shrink = random.IntN(2) == 0; j.shrink && size > 2 && random.IntN(2) == 0 {
			j.second = (j.culprit + 1 + random.IntN(size-1)) % size
		}
	case mismatch:
		j.odd = s.disagree(random)
	case late:
		s.kind, s.shares, s.count, s.async = pg.KindAllReduce, nil, 8, false
	}
	return j
}

func (j *job) size() int { return len(j.hosts) }

// sequence is the number that errors give to the collective of a step.
func (j *job) sequence(at int) (seq int) {
	for _, s := range j.steps[:at+1] {
		if s.kind != pg.KindSend {
			seq++
		}
	}
	return seq
}

func (j *job) String() string {
	text := fmt.Sprintf("job %d: hosts %v, tiny %v, %d steps", j.Number, j.hosts, j.tiny, len(j.steps))
	if j.Device {
		text += fmt.Sprint(", on a device ", j.onDevice)
	}
	if j.fault != none {
		text += fmt.Sprintf(", %s by rank %d in step %d (%v)", j.fault, j.culprit, j.at, j.steps[j.at].kind)
	}
	if j.fault == cut {
		text += fmt.Sprintf(" from host %d, one way %v", j.otherHost, j.oneWay)
	}
	if j.shrink {
		text += ", then a shrink"
	}
	if j.second >= 0 {
		text += fmt.Sprintf(" in which rank %d dies", j.second)
	}
	return text
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// spread gives a number below limit, with all magnitudes about equally likely.
func spread(random *rand.Rand, limit int) int {
	for limit > 1 && random.IntN(5) > 0 {
		limit /= 3
	}
	return random.IntN(limit + 1)
}
