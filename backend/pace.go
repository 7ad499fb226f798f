package backend

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/bootstrap/mesh"
)

// How long a thread polls a lane that does not move before it sleeps. In the midst of a call that
// must outlast a peer's waking, or the two would sleep by turns at every tile.
const (
	moveSpin = time.Millisecond
	wakeSpin = 200 * time.Microsecond // This applies to a progress thread that was woken and has found nothing yet.
)

const fewSpins, manySpins = 8, 256

// pace is how a thread polls.
type pace struct {
	spins          int // A thread polls this often before it starts to yield its core.
	contendedSpins int // Where other work competes for the cores, it polls this often and then sleeps.
	// longYield is more than the other ranks on a core take for their tiles.
	longYield time.Duration
	// othersTurns is added to the time for which a thread polls. It lets the other ranks on its core
	// run four times each, since the thread spends most of that time waiting for the core.
	othersTurns time.Duration
	// goroutines yields to other goroutines too, which costs a thread that came from C dearly, but
	// is needed where they are other ranks.
	goroutines bool
}

func choosePace(node *mesh.Node, hosts, cores int) pace {
	here, neighbours := node.Member(node.Rank()), 0
	p := pace{spins: manySpins, contendedSpins: manySpins, longYield: time.Millisecond}
	if hosts > 1 {
		// A yield costs no more than a poll of a socket, and hosts may be containers that share cores.
		p.spins = fewSpins
	}
	for rank := range node.Size() {
		member := node.Member(rank)
		if member.Hostname == here.Hostname {
			neighbours++
		}
		p.goroutines = p.goroutines || member.SameProcess && rank != node.Rank()
	}
	// A rank that is bound to one core cannot tell how many the others have, so it assumes their own.
	if neighbours > cores && cores > 1 {
		p.spins, p.contendedSpins = fewSpins, fewSpins // The rank that is awaited may need this very core.
		turn := time.Duration((neighbours-1)/cores) * 200 * time.Microsecond
		p.longYield, p.othersTurns = p.longYield+turn, 4*turn
	}
	return p
}

// waiter paces one thread's polls.
type waiter struct {
	pace
	limit time.Duration
	polls int
	since time.Duration
}

func (w *waiter) reset() { w.polls = 0 }

// pause follows a fruitless poll, and reports whether another is worth it.
func (w *waiter) pause() bool {
	if w.polls++; w.polls <= w.spins {
		return true
	}
	if w.goroutines {
		runtime.Gosched()
	}
	before := clock()
	if w.polls == w.spins+1 {
		w.since = before
	}
	if coreContention.present(before) {
		return w.polls <= w.contendedSpins
	}
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
	after := clock()
	coreContention.noteYield(after-before > w.longYield, after)
	return after-w.since < w.limit+w.othersTurns
}

var epoch = time.Now()

func clock() time.Duration { return time.Since(epoch) }

// contention notices that other work competes for the cores. A yield to a thread that computes gives
// away a whole time slice, while a sleeper gets its core back when it is woken.
type contention struct {
	score atomic.Int32 // Threads may lose each other's updates, which only delays the backoff.
	until atomic.Int64 // Threads do not yield before this time on the clock.
}

const (
	// A long yield adds longYieldScore and any other takes one off, so one rank's pause is no contention.
	longYieldScore, contendedScore = 4, 12
	// From contendedScore on, threads sleep instead of yielding before they risk another slice: at first
	// for shortestBackoff, and twice as long for each further long yield, up to mostScore.
	shortestBackoff = 2 * time.Millisecond
	mostScore       = contendedScore + 6*longYieldScore
)

// coreContention is one for the process, as its cores are.
var coreContention contention

func (c *contention) present(now time.Duration) bool { return int64(now) < c.until.Load() }

func (c *contention) noteYield(long bool, now time.Duration) {
	score := c.score.Load()
	if long {
		score = min(score+longYieldScore, mostScore)
		if c.score.Store(score); score >= contendedScore {
			c.until.Store(int64(now + shortestBackoff<<((score-contendedScore)/longYieldScore)))
		}
	} else if score > 0 {
		c.score.Store(score - 1)
	}
}
