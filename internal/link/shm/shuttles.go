package shm

// shuttles are slots that change hands: whoever reads one keeps it, and writes its own next tile
// there. Reading has just brought those lines into its cache, so they cross between the cores once
// for each tile, where an ordinary slot's cross twice: to the reader, and back to be rewritten.
//
// Traffic in one direction leaves them all with the reader. So nothing may wait for a shuttle, and
// a writer without one takes a slot.
type shuttles struct {
	all  []room // of the whole host, in the same order on every rank
	held []int  // the one that was read last comes last
}

// add takes in the shuttles that lie in the next rank's part, and begin in its hands.
func (s *shuttles) add(g *Geometry, part []byte, own bool) {
	for i := range ownShuttles {
		if own {
			s.keep(len(s.all))
		}
		s.all = append(s.all, room{part: part, at: g.slotAt(g.Slots + i)})
	}
}

func (s *shuttles) keep(index int) { s.held = append(s.held, index) }
func (s *shuttles) latest() int    { return s.held[len(s.held)-1] }
func (s *shuttles) giveLatest()    { s.held = s.held[:len(s.held)-1] }
