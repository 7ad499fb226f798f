package membership

// Formed notes that the group of Driver.Form works.
func (m *Machine) Formed() {
	if r := m.round; r.outcome != nil {
		m.made = r.outcome
		m.finish(r.outcome, nil)
	} else {
		m.conclude(&Outcome{Proposal: *r.forming, Excluded: r.Excluded}, true)
	}
}

// NotFormed notes that the group of Driver.Form has failed.
func (m *Machine) NotFormed() {
	r := m.round
	if r.forming = nil; r.outcome != nil {
		m.beginAgain(r.outcome)
		return
	}
	r.own.Attempt++
	m.advance(true)
}

func (m *Machine) abandon() {
	if m.round.forming != nil {
		m.round.forming = nil
		m.driver.Abandon()
	}
}

// conclude ends the round, and tells all who follow this rank. formed says that this rank has the group.
func (m *Machine) conclude(outcome *Outcome, formed bool) {
	r := m.round
	r.outcome = outcome
	m.broadcast(Message{Outcome: outcome})
	m.disconnect()
	for rank := range r.Candidates.union(r.Excluded).All() {
		if p := &m.peers[rank]; !m.isOut(rank) {
			p.rounds, p.last = p.rounds+1, outcome
		}
	}
	switch {
	case outcome.Least > 0: // Nobody is left out, so the caller may try again.
		m.abandon()
		m.finish(outcome, nil)
	case formed:
		m.made = outcome
		m.finish(outcome, nil)
	case !outcome.Members.Has(m.self):
		m.abandon()
		m.leftOut, m.cutFrom = outcome, r.cutFrom(outcome.Members)
		m.finish(outcome, m.cutFrom)
	case r.forming == nil || r.forming.Name != outcome.Name:
		m.abandon()
		m.beginAgain(outcome)
	}
	m.answerAll()
}

// beginAgain is for a member that lacks a group which others have. The group fails on them, and
// they come to the next round when they shrink it.
func (m *Machine) beginAgain(outcome *Outcome) {
	r := m.round
	if m.round = nil; !r.paused {
		m.enter(Terms{Candidates: r.Candidates.within(outcome.Members), Least: r.Least})
	}
}

func (m *Machine) finish(outcome *Outcome, cutFrom Set) {
	r := m.round
	if m.round = nil; !r.paused {
		m.driver.Finish(outcome, cutFrom)
	}
}

// cutFrom gives those of members that this rank does not reach, by its own report or by theirs.
func (r *round) cutFrom(members Set) Set {
	cut := r.own.Down.union(r.own.Suspects)
	for _, report := range r.reports {
		if report != nil && report.Suspects.Has(r.own.Rank) {
			cut.add(report.Rank)
		}
	}
	return cut.within(members)
}
