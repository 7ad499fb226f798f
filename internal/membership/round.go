package membership

// round is the state of one attempt to agree.
type round struct {
	Terms
	own     Report    // This rank's next report.
	reports []*Report // By rank, the latest that was sent.
	pending Set       // The peers that have neither accepted this rank's request nor been lost.
	paused  bool      // No caller waits for the outcome.
	view    *view     // It is nil until the reports of all connected ranks are in.
	forming *Proposal // The group that the driver is making.
	outcome *Outcome  // It is set if another member has made that group.
}

// reportsFor gives the reports that a peer depends on this rank for.
func (r *round) reportsFor(peer int) (reports []*Report) {
	for _, report := range r.reports {
		if report != nil && (report.Rank == r.own.Rank || report.Down.Has(peer)) {
			reports = append(reports, report)
		}
	}
	return reports
}

// hears reports whether the events of the connection to a peer still count.
func (m *Machine) hears(peer int) bool {
	return m.round != nil && m.round.outcome == nil && !m.round.own.Down.Has(peer)
}

// Lost notes that a peer is dead, has left, or cannot be reached. That holds for the rest of the round.
func (m *Machine) Lost(peer int) {
	if m.hears(peer) {
		m.markDown(peer)
		m.advance(true)
	}
}

func (m *Machine) markDown(peer int) {
	r := m.round
	r.own.Down = r.own.Down.with(peer)
	r.pending.remove(peer)
	if m.driver.Unfollow(peer); m.peers[peer].accepted {
		m.dismiss(peer)
	}
	m.answer(peer)
}

// Receive takes a message from a peer that this rank follows.
func (m *Machine) Receive(peer int, message Message) {
	if !m.hears(peer) {
		return
	}
	r := m.round
	if message.Outcome != nil {
		m.conclude(message.Outcome, false)
		return
	}
	changed := message.Accepted
	r.pending.remove(peer)
	for _, report := range message.Reports {
		changed = m.learn(report) || changed
	}
	m.advance(changed)
}

// learn keeps and passes on a report if it is news, and reports whether it may change the view.
func (m *Machine) learn(report *Report) bool {
	r := m.round
	if report.Rank < 0 || report.Rank >= len(m.peers) || report.Rank == m.self {
		return false
	}
	old := r.reports[report.Rank]
	if old != nil && old.Version >= report.Version {
		return false
	}
	r.reports[report.Rank] = report
	for peer := range report.Down.All() {
		if peer < len(m.peers) && m.peers[peer].accepted {
			m.driver.Send(peer, Message{Reports: []*Report{report}})
		}
	}
	if report.Down.Has(m.self) && m.hears(report.Rank) {
		m.markDown(report.Rank)
	}
	r.own.Attempt = max(r.own.Attempt, report.Attempt)
	return old == nil || old.Least != report.Least || old.Attempt != report.Attempt || old.Down.Len() != report.Down.Len()
}

// advance does whatever the reports now allow. changed says that more than votes may be new.
func (m *Machine) advance(changed bool) {
	r := m.round
	// A first report waits for the caller, who may yet come back with other exclusions.
	if r.pending.Len() > 0 || r.paused && r.reports[m.self] == nil {
		return
	}
	if changed {
		m.vote()
	}
	if r.view == nil || r.forming != nil || !r.view.unanimous(r.reports) {
		return
	}
	if proposal := r.view.Proposal; proposal.Members.Len() < r.view.least {
		m.conclude(&Outcome{Proposal: proposal, Least: r.view.least}, false)
	} else if proposal.Members.Has(m.self) && !r.paused {
		r.forming = &proposal
		m.driver.Form(proposal)
	}
}

// vote works out the view, and sends this rank's report if that has changed.
func (m *Machine) vote() {
	r := m.round
	sent := r.reports[m.self]
	r.reports[m.self] = &r.own
	r.view, r.own.Vote = newView(m.self, r.reports), 0
	if r.view != nil {
		r.own.Vote = r.view.vote
	}
	if r.forming != nil && (r.view == nil || r.forming.Name != r.view.Name) {
		m.abandon()
	}
	if sent == nil || sent.Vote != r.own.Vote || sent.Least != r.own.Least || sent.Attempt != r.own.Attempt || sent.Down.Len() != r.own.Down.Len() {
		r.own.Version++
		sent = new(r.own)
		m.broadcast(Message{Reports: []*Report{sent}})
	}
	r.reports[m.self] = sent
}

func (m *Machine) broadcast(message Message) {
	for rank := range m.peers {
		if m.peers[rank].accepted {
			m.driver.Send(rank, message)
		}
	}
}
