package membership

import "fmt"

// rank is a Machine's driver, and a program that shrinks whenever its group fails.
type rank struct {
	*world
	id                   int
	machine              *Machine
	terms                Terms
	following, followers []*connection
	forming, holding     *group
	shrinking, gone      bool
	pausedUntil          int
	outcome              *Outcome
	// mustHear holds the ranks that had a group when this one began to shrink, and have been in reach since.
	mustHear Set
	mistake  error
	// faulty says that the rank was killed, and cutFrom whom a cut ever parted it from.
	faulty  bool
	cutFrom Set
}

// log narrates a schedule that is replayed alone.
func (r *rank) log(what string, args ...any) {
	if *schedules == 1 {
		fmt.Println(r.now, "rank", r.id, what, args)
	}
}

func (r *rank) shrink() {
	r.log("shrinks")
	r.shrinking, r.holding, r.outcome = true, nil, nil
	if r.machine.round == nil {
		r.mustHear = nil
		for id := range r.terms.Candidates.All() {
			if peer := r.ranks[id]; peer.holding != nil && !r.parted(r, peer) && !r.machine.isOut(id) {
				r.mustHear.add(id)
			}
		}
	}
	terms := r.terms
	r.terms.Suspects = nil
	r.machine.Begin(terms)
}

func (r *rank) Follow(peer int, request Request) {
	r.Unfollow(peer)
	c := &connection{world: r.world, follower: r, peer: r.ranks[peer]}
	r.following[peer] = c
	r.after(r.latency(), nil, func() { c.open(request) })
	if r.parted(r, c.peer) {
		c.watch()
	}
}

func (r *rank) Unfollow(peer int) {
	c := r.following[peer]
	if r.following[peer] = nil; c == nil || c.peer.followers[r.id] != c {
		return
	}
	r.after(r.latency(), c.peer, func() {
		if c.peer.followers[r.id] == c && !r.blocked(r, c.peer) {
			c.peer.followers[r.id] = nil
			c.peer.machine.Withdrawn(r.id)
		}
	})
}

func (r *rank) Send(peer int, message Message) { r.followers[peer].push(&message) }

func (r *rank) Dismiss(peer int) {
	r.followers[peer].push(nil)
	r.followers[peer] = nil
}

func (r *rank) Form(proposal Proposal) {
	r.log("forms", proposal.Members.Ranks())
	g := r.groups[proposal.Name]
	if g == nil {
		g = &group{Proposal: proposal}
		r.groups[proposal.Name] = g
	}
	if r.forming, g.joined = g, g.joined.with(r.id); g.broken {
		r.after(r.latency(), r, func() { r.groupFailed(g) })
		return
	}
	if g.joined.Len() < g.Members.Len() {
		return
	}
	r.watchGroup(g)
	var delay int
	if victim := r.ranks[g.Members.Ranks()[r.random.IntN(g.Members.Len())]]; r.lateCuts > 0 && victim != r {
		r.lateCuts, delay = r.lateCuts-1, 3*heartbeat
		r.cut(victim, r.random.IntN(2)*2*heartbeat)
	}
	for id := range g.Members.All() {
		member := r.ranks[id]
		r.after(r.latency()+r.random.IntN(2)*delay, member, func() {
			if member.forming == g {
				member.forming, member.holding = nil, g
				member.checkRivals()
				member.machine.Formed()
			}
		})
	}
}

// checkRivals notes a mistake if r has made a group beside that of a rank which could have told it.
func (r *rank) checkRivals() {
	for id := range r.machine.round.Candidates.minus(r.holding.Members).All() {
		peer := r.ranks[id]
		theirs := peer.machine.peers[r.id]
		sameRound := r.machine.round.outcome == nil && theirs.rounds == r.machine.peers[id].rounds+1
		if sameRound && !peer.gone && !r.cutFrom.Has(id) && theirs.last.Least == 0 && theirs.last.Name != r.holding.Name {
			r.mistake = fmt.Errorf("made %v in a round that rank %d ended with %v", r.holding.Members.Ranks(), id, theirs.last.Members.Ranks())
		}
		// The peer's own report of a cut stands for the round, also if that has healed since.
		if report := r.machine.round.reports[id]; report != nil && report.Down.Has(r.id) {
			r.mustHear.remove(id)
		}
		if peer.holding != nil && !peer.gone && (r.mustHear.Has(id) || !r.cutFrom.Has(id)) {
			r.mistake = fmt.Errorf("made %v while rank %d had %v", r.holding.Members.Ranks(), id, peer.holding.Members.Ranks())
		}
	}
}

func (r *rank) groupFailed(g *group) {
	if r.forming == g {
		r.forming = nil
		r.machine.NotFormed()
	} else if r.holding == g {
		r.terms.Candidates = g.Members
		r.shrink()
	}
}

func (r *rank) Abandon() {
	r.fail(r.forming)
	r.forming = nil
}

func (r *rank) Finish(outcome *Outcome, _ Set) {
	r.log("finishes with", outcome.Members.Ranks())
	if r.shrinking, r.outcome = false, outcome; r.holding == nil {
		r.after(r.random.IntN(2*heartbeat), r, func() { r.exit(false) })
	}
}

// exit ends the process. If it is killed, what it has sent may be lost.
func (r *rank) exit(killed bool) {
	r.log("exits")
	r.gone, r.faulty = true, r.faulty || killed
	for _, c := range r.followers {
		if c == nil {
			continue
		}
		if killed && len(c.queue) > 0 {
			c.queue = c.queue[:r.random.IntN(len(c.queue)+1)]
		}
		c.push(nil)
	}
	for _, g := range []*group{r.forming, r.holding} {
		if g != nil {
			r.fail(g)
		}
	}
}

// giveUp is a caller whose context ends, and who then tries again.
func (r *rank) giveUp() {
	if r.shrinking {
		r.log("gives up")
		r.shrinking = false
		r.machine.Pause()
		r.after(r.random.IntN(60), r, r.shrink)
	}
}

// excludeByMistake is a caller who excludes the next rank, gives up, and tries again with all.
func (r *rank) excludeByMistake() {
	right, next := r.terms, SetOf((r.id+1)%len(r.ranks))
	r.terms.Candidates, r.terms.Excluded = right.Candidates.minus(next), next
	r.shrink()
	r.terms = right
	r.giveUp()
}

// cut blocks what r sends to peer for a while, or for ever if duration is 0.
func (r *rank) cut(peer *rank, duration int) {
	r.log("is cut from", peer.id, duration)
	way := [2]int{r.id, peer.id}
	if r.cuts[way]++; duration > 0 {
		r.after(duration, nil, func() { r.cuts[way]-- })
	}
	r.cutFrom, peer.cutFrom = r.cutFrom.with(peer.id), peer.cutFrom.with(r.id)
	r.mustHear.remove(peer.id)
	peer.mustHear.remove(r.id)
	for _, end := range [][2]*rank{{r, peer}, {peer, r}} {
		if c := end[0].following[end[1].id]; c != nil {
			c.watch()
		}
		for _, g := range []*group{end[0].forming, end[0].holding} {
			if g != nil && g.Members.Has(end[1].id) {
				r.watchGroup(g)
			}
		}
	}
}
