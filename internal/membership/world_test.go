package membership

import (
	"container/heap"
	"math/rand/v2"
)

// heartbeat is how long a simulated cut takes to be noticed. Most messages take from 1 to 50.
const heartbeat = 200

// world runs Machines over a network that delays, reorders and loses what TCP connections can.
type world struct {
	random   *rand.Rand
	busy     bool // Some messages take longer than a heartbeat.
	now      int
	events   events
	sequence int
	ranks    []*rank
	cuts     map[[2]int]int // The directions that carry nothing, and how many cuts say so.
	// lateCuts is how many groups get a cut just as they form, which holds up some of their members.
	lateCuts int
	groups   map[uint64]*group
}

type event struct {
	at, sequence int
	on           *rank // The event waits while this rank is paused, and is dropped if it is gone.
	run          func()
}

type events []event

func (e events) Len() int { return len(e) }
func (e events) Less(i, j int) bool {
	return e[i].at < e[j].at || e[i].at == e[j].at && e[i].sequence < e[j].sequence
}
func (e events) Swap(i, j int) { e[i], e[j] = e[j], e[i] }
func (e *events) Push(any)     {}
func (e *events) Pop() any     { return nil }

func (w *world) after(delay int, on *rank, run func()) {
	w.sequence++
	w.events = append(w.events, event{w.now + delay, w.sequence, on, run})
	heap.Fix(&w.events, len(w.events)-1)
}

func (w *world) latency() int {
	if w.busy && w.random.IntN(10) == 0 {
		return 1 + w.random.IntN(3*heartbeat)
	}
	return 1 + w.random.IntN([]int{3, 10, 10, 50}[w.random.IntN(4)])
}

// run reports whether the world came to rest.
func (w *world) run() bool {
	for steps := 0; len(w.events) > 0; steps++ {
		if steps > 2000*len(w.ranks)*len(w.ranks) {
			return false
		}
		e, last := w.events[0], len(w.events)-1
		if w.events[0], w.events = w.events[last], w.events[:last]; last > 0 {
			heap.Fix(&w.events, 0)
		}
		switch w.now = e.at; {
		case e.on != nil && e.on.gone:
		case e.on != nil && e.on.pausedUntil > w.now:
			w.after(e.on.pausedUntil-w.now, e.on, e.run)
		default:
			e.run()
		}
	}
	return true
}

func (w *world) blocked(from, to *rank) bool {
	return len(w.cuts) > 0 && w.cuts[[2]int{from.id, to.id}] > 0
}
func (w *world) parted(a, b *rank) bool { return w.blocked(a, b) || w.blocked(b, a) }

// connection carries the messages of a rank to one that follows it.
type connection struct {
	*world
	follower, peer *rank
	queue          []*Message // Nil stands for the end.
	moving         bool
}

func (c *connection) current() bool { return !c.follower.gone && c.follower.following[c.peer.id] == c }

func (c *connection) push(message *Message) {
	c.queue = append(c.queue, message)
	c.move()
}

func (c *connection) move() {
	if !c.moving && len(c.queue) > 0 {
		c.moving = true
		c.after(c.latency(), c.follower, c.deliver)
	}
}

func (c *connection) deliver() {
	if !c.current() {
		return
	}
	if c.blocked(c.peer, c.follower) {
		c.after(heartbeat/4, c.follower, c.deliver)
		return
	}
	message := c.queue[0]
	if c.queue, c.moving = c.queue[1:], false; message == nil {
		c.lose()
		return
	}
	c.move()
	c.follower.machine.Receive(c.peer.id, *message)
}

func (c *connection) lose() {
	if c.current() {
		c.follower.log("loses", c.peer.id)
		c.follower.Unfollow(c.peer.id)
		c.follower.machine.Lost(c.peer.id)
	}
}

// watch is the Detector of a connection that is cut now.
func (c *connection) watch() {
	c.after(heartbeat+c.latency(), c.follower, func() {
		if c.parted(c.follower, c.peer) {
			c.lose()
		}
	})
}

func (c *connection) open(request Request) {
	switch old := c.peer.followers[c.follower.id]; {
	case !c.current():
	case c.parted(c.follower, c.peer):
		c.after(heartbeat/4, nil, func() { c.open(request) })
	case c.peer.gone:
		c.push(nil)
	case c.peer.pausedUntil > c.now:
		c.after(c.peer.pausedUntil-c.now, nil, func() { c.open(request) })
	default:
		if old != nil {
			old.push(nil)
		}
		c.peer.followers[c.follower.id] = c
		c.peer.machine.Requested(c.follower.id, request)
	}
}

// group is a proposal that some ranks are making, or have made.
type group struct {
	Proposal
	joined Set
	broken bool
}

// fail tells the ranks that hold a group of its failure. Before all members have joined, those
// that wait for the others may never hear.
func (w *world) fail(g *group) {
	g.broken = true
	for id := range g.joined.All() {
		if r := w.ranks[id]; g.joined.Len() == g.Members.Len() || w.random.IntN(2) == 0 {
			w.after(w.latency(), r, func() { r.groupFailed(g) })
		}
	}
}

// watchGroup fails a group that is still cut a heartbeat from now.
func (w *world) watchGroup(g *group) {
	w.after(heartbeat, nil, func() {
		for a := range g.Members.All() {
			for b := range g.Members.All() {
				if w.ranks[a].gone || w.blocked(w.ranks[a], w.ranks[b]) {
					w.fail(g)
					return
				}
			}
		}
	})
}
