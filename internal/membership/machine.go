// Package membership decides who is cut off, and who is left. It has no I/O, clock or goroutine:
// events come in as calls, and a driver does what is asked of it. So the tests run the real code
// through any schedule of faults.
//
// A Detector (detector.go) turns the silence of one peer into a suspicion. A Machine turns the
// suspicions of all ranks into one group, in rounds:
//
//  1. Each rank connects to every other, and reports whom it cannot reach. A rank passes on a
//     report to those that its author cannot reach, so all ranks that are connected in any way get it.
//  2. With the reports of all those ranks, each works out the largest set in which all reach all
//     (view.go, clique.go), and votes for it. A new fault changes the reports, and so the votes.
//  3. When all the votes agree, the members make the group. The first to succeed concludes the round,
//     and the outcome floods to everyone, also to ranks that ask later.
//
// A rank that has concluded a round votes no more in it. So a second group can only come of a vote
// without that rank, which takes a cut of every way to it.
package membership

// Machine is one rank's part in the rounds of a group, and of the groups that come from it. Ranks keep
// the numbers that they have in the first. It is not safe for concurrent use.
type Machine struct {
	self    int
	driver  Driver
	entered uint64 // The number of rounds so far.
	peers   []peer
	round   *round   // It is nil between rounds.
	leftOut *Outcome // It is set once this rank has been left out, which is final.
	cutFrom Set      // It goes with leftOut.
	made    *Outcome // It is the latest that put this rank in a group, or nil.
	retired bool     // This rank will enter no more rounds.
}

// peer is what a Machine keeps of another rank from round to round.
type peer struct {
	rounds   int
	last     *Outcome // Of the last of those rounds.
	request  *Request // It is nil unless the peer follows this rank, or waits to.
	accepted bool     // The peer gets this round's messages.
}

func (m *Machine) isOut(rank int) bool {
	last := m.peers[rank].last
	return last != nil && last.Least == 0 && !last.Members.Has(rank)
}

// New makes the Machine of one rank out of size.
func New(self, size int, driver Driver) *Machine {
	return &Machine{self: self, driver: driver, peers: make([]peer, size)}
}

// Terms are what a caller asks of a round.
type Terms struct {
	// Candidates may be in the group, unless an earlier round has left them out.
	Candidates Set
	// Excluded holds other ranks, which are to be told from now on that they are left out.
	Excluded Set
	// Suspects holds the ranks from which a Detector has found this one cut off.
	Suspects Set
	// Least is the smallest group that will do.
	Least int
}

// Begin enters a round, or goes on with a paused one. It must not be called again before
// Driver.Finish or Pause.
func (m *Machine) Begin(terms Terms) {
	switch {
	case m.leftOut != nil:
		m.driver.Finish(m.leftOut, m.cutFrom)
	case m.round != nil:
		m.resume(terms)
	default:
		m.enter(terms)
	}
}

func (m *Machine) enter(terms Terms) {
	m.entered++
	r := &round{Terms: terms, reports: make([]*Report, len(m.peers))}
	r.own = Report{Rank: m.self, Round: m.entered, Suspects: terms.Suspects, Least: terms.Least}
	m.round = r
	for rank := range m.peers {
		switch {
		case rank == m.self:
		case terms.Candidates.Has(rank) && !m.isOut(rank):
			r.pending.add(rank)
			m.driver.Follow(rank, Request{Rounds: m.peers[rank].rounds})
		default:
			r.own.Down.add(rank)
		}
	}
	m.answerAll()
	m.advance(true)
}

// Pause is for a caller that stops waiting. The rank stays in the round, but makes no group until
// the next Begin, so the others wait for it as for any rank that is late. If it left and came back
// instead, they would take it for lost while it took them for late.
func (m *Machine) Pause() {
	if r := m.round; r != nil {
		if r.paused = true; r.forming != nil {
			m.driver.Abandon()
			m.NotFormed()
		}
	}
}

// resume takes the terms of a paused round anew. What a rank has reported stands, so from its first
// report on it can only narrow the candidates.
func (m *Machine) resume(terms Terms) {
	r := m.round
	r.paused, r.Least, r.own.Least = false, terms.Least, terms.Least
	for rank := range terms.Candidates.minus(r.Candidates).All() {
		if r.reports[m.self] == nil && !m.isOut(rank) {
			m.readmit(rank)
		}
	}
	r.Candidates, r.Excluded = r.Candidates.within(terms.Candidates), r.Excluded.union(r.Candidates.minus(terms.Candidates))
	for rank := range r.Excluded.All() {
		if m.hears(rank) {
			m.markDown(rank)
		}
	}
	m.advance(true)
}

// readmit makes a candidate of a rank that the caller had excluded.
func (m *Machine) readmit(rank int) {
	r, one := m.round, SetOf(rank)
	r.Candidates, r.Excluded, r.own.Down = r.Candidates.union(one), r.Excluded.minus(one), r.own.Down.minus(one)
	r.pending.add(rank)
	m.driver.Follow(rank, Request{Rounds: m.peers[rank].rounds})
	m.answer(rank)
}

// Requested notes that a peer wants to follow this rank, in place of any earlier connection.
func (m *Machine) Requested(rank int, request Request) {
	m.peers[rank].request, m.peers[rank].accepted = &request, false
	m.answer(rank)
}

// Withdrawn notes that a peer no longer follows this rank.
func (m *Machine) Withdrawn(rank int) { m.peers[rank].request, m.peers[rank].accepted = nil, false }

func (m *Machine) answerAll() {
	for rank := range m.peers {
		m.answer(rank)
	}
}

// answer accepts or dismisses a peer's request, or leaves it until this rank is in the same round.
func (m *Machine) answer(rank int) {
	p, r := &m.peers[rank], m.round
	switch {
	case p.request == nil || p.accepted:
	case m.isOut(rank) || p.request.Rounds < p.rounds:
		if p.last.Least == 0 { // That this side was too small says nothing about the peer's.
			m.driver.Send(rank, Message{Outcome: p.last})
		}
		m.dismiss(rank)
	case m.leftOut != nil || m.retired:
		m.dismiss(rank)
	case r == nil || r.outcome != nil || p.request.Rounds > p.rounds || !r.Candidates.Has(rank):
	case !r.own.Down.Has(rank):
		p.accepted = true
		m.driver.Send(rank, Message{Accepted: true, Reports: r.reportsFor(rank)})
	default:
		m.dismiss(rank) // If both waited for the other's round to end, neither would.
	}
}

func (m *Machine) dismiss(rank int) {
	m.Withdrawn(rank)
	m.driver.Dismiss(rank)
}

// disconnect closes the round's connections.
func (m *Machine) disconnect() {
	for rank := range m.peers {
		if rank != m.self && !m.round.own.Down.Has(rank) {
			m.driver.Unfollow(rank)
		}
		if m.peers[rank].accepted {
			m.dismiss(rank)
		}
	}
}

// Waiting lists the ranks that keep the round from going on, as far as this rank can tell.
func (m *Machine) Waiting() (ranks []int) {
	r := m.round
	if r == nil {
		return nil
	}
	for rank := range m.peers {
		report := r.reports[rank]
		switch {
		case rank == m.self || r.own.Down.Has(rank):
		case r.pending.Has(rank), r.pending.Len() == 0 && (report == nil || report.Vote != r.own.Vote):
			ranks = append(ranks, rank)
		}
	}
	return ranks
}
