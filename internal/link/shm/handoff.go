package shm

// handoffs are slots that change hands: whoever reads one keeps it, and writes its own next tile
// there. Reading has just brought those lines into its cache, so they cross between the cores once
// for each tile, where an ordinary slot's cross twice: to the reader, and back to be rewritten.
//
// Traffic in one direction leaves them all with the reader. So nothing may wait for a handoff slot, and
// a writer without one takes a slot.
type handoffs struct {
	all  []room // These are those of the whole host, in the same order on every rank.
	held []int  // This rank holds these. The one that it read last comes last.
}

// add takes in the handoff slots that lie in the next rank's part, and begin in its hands.
func (s *handoffs) add(g *Geometry, part []byte, own bool) {
	for i := range ownHandoffs {
		if own {
			s.keep(len(s.all))
		}
		s.all = append(s.all, room{part: part, at: g.slotAt(g.Slots + i)})
	}
}

func (s *handoffs) keep(index int) { s.held = append(s.held, index) }
func (s *handoffs) latest() int    { return s.held[len(s.held)-1] }
func (s *handoffs) giveLatest()    { s.held = s.held[:len(s.held)-1] }
