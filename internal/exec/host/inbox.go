package host

import (
	"slices"

	"github.com/gompi/gompi/internal/link"
)

// setAsideEvery is how many fruitless visits pass between looks at the links to other hosts for
// which no step is waiting.
const setAsideEvery = 32

// inbox holds tiles that were taken off their links before their steps could use them.
//
// A stalled executor sets tiles aside, for two reasons. The tile at the head of a link may be of
// a later round than one behind it. And a sender may be stuck on a full link, where its plan
// counts on room for plan.Depth tiles of each round.
//
// This cannot deadlock. A rank that has yet to finish the group's oldest round has sent only tiles
// that lie within every receiver's window, so all of them can be set aside. The window also bounds
// the memory.
type inbox struct {
	peers []inboxPeer // By rank. It is nil on one host, where only one round is under way.
	// blocked lists the peers at whose link a step found a tile of another round.
	blocked  []int
	stalls   int
	sleeping bool // The thread is about to sleep.
}

type inboxPeer struct {
	tiles []*earlyTile // In order of arrival. Only the last can be incomplete.
	// inUse says that a step is reading the tile at the link's head straight into its destination.
	inUse bool
}

// earlyTile is a tile that was set aside. It offers a step the same methods as its link would.
type earlyTile struct {
	link.Link // Until the payload is complete, the tile is still at the head of this link.
	x         *Executor
	peer      int
	header    link.Header
	payload   []byte
	complete  bool
}

// tileFrom gives what holds the next tile that a peer sent in a round: the inbox, or else the link.
// It is nil until the link is connected.
func (x *Executor) tileFrom(peer int, r *round) link.Link {
	if x.inbox.peers != nil {
		for _, t := range x.inbox.peers[peer].tiles {
			if int(t.header.ID) == r.number {
				return t
			}
		}
	}
	return x.links.Link(peer)
}

// inWindow reports whether a tile is of the current call, and of a round that could be under way.
func (x *Executor) inWindow(h *link.Header) bool {
	return h.Key == x.header.Key && int(h.ID) < x.nextRound-len(x.rounds)+x.Program.Plan.Window
}

// setTilesAside follows a visit in which no step could be taken, and reports whether it set any
// tile aside.
func (x *Executor) setTilesAside() (moved bool) {
	in := &x.inbox
	if in.peers == nil {
		return false
	}
	peers := in.blocked
	stuckSending := slices.ContainsFunc(x.rounds, func(r *round) bool { return r.folded })
	if in.stalls++; stuckSending || in.sleeping || in.stalls%setAsideEvery == 0 {
		peers = append(peers, x.Program.remoteSenders...)
	}
	// Shared memory has room for a whole round, so copying out of it is the last resort.
	if in.sleeping && x.Rounds() > 1 {
		peers = append(peers, x.Program.localSenders...)
	}
	for _, peer := range peers {
		moved = x.setAside(peer) || moved
	}
	in.blocked, in.sleeping = peers[:0], false
	return moved
}

// setAside goes on with the tile at the head of a peer's link, and reports whether it completed it.
func (x *Executor) setAside(peer int) bool {
	p, from := &x.inbox.peers[peer], x.links.Link(peer)
	if n := len(p.tiles); n > 0 && !p.tiles[n-1].complete {
		return x.complete(p.tiles[n-1])
	}
	if from == nil || p.inUse {
		return false
	}
	h := from.Head()
	if h == nil || !x.inWindow(h) {
		return false
	}
	t := x.tiles.early()
	*t = earlyTile{Link: from, x: x, peer: peer, header: *h, payload: x.tiles.get(int(h.Size))}
	p.tiles = append(p.tiles, t)
	return x.complete(t)
}

// complete reads more of a tile. The call needs every tile in its window, so a link that fails
// in the middle of one fails the call.
func (x *Executor) complete(t *earlyTile) bool {
	_, complete := t.Body()
	if !complete && x.err == nil {
		x.err = x.links.Err(t.peer)
	}
	return complete
}

func (t *earlyTile) Head() *link.Header { return &t.header }

func (t *earlyTile) Body() ([]byte, bool) {
	if !t.complete && t.Link.ReadInto(t.payload) {
		t.complete = true
		t.Link.Release()
	}
	return t.payload, t.complete
}

func (t *earlyTile) ReadInto(dst []byte) bool {
	body, complete := t.Body()
	if complete && len(dst) > 0 {
		copyTo([][]byte{dst}, body, t.x.streams)
	}
	return complete
}

func (t *earlyTile) Release() {
	p := &t.x.inbox.peers[t.peer]
	i := slices.Index(p.tiles, t)
	p.tiles = slices.Delete(p.tiles, i, i+1)
	t.x.tiles.putEarly(t)
}
