package membership

// Narrow notes that the groups which this rank still has hold only these ranks. One that was excluded
// from a group that still worked can now be in no later round, and is told so if it asks.
func (m *Machine) Narrow(ranks Set) {
	if m.made == nil || m.round != nil {
		return
	}
	for rank := range m.peers {
		if !ranks.Has(rank) && !m.made.Members.Has(rank) && !m.isOut(rank) {
			m.peers[rank].last = &Outcome{Proposal: m.made.Proposal, Excluded: SetOf(rank)}
			m.answer(rank)
		}
	}
}

// Retire notes that this rank has closed its last group. Those that were left out are still told so,
// and all others count it as gone. A round may be paused, but not under way.
func (m *Machine) Retire() {
	if m.retired = true; m.round != nil {
		m.disconnect()
		m.round = nil
	}
	m.answerAll()
}
