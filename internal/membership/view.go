package membership

// view is what follows from the reports of the ranks that are connected to this one, directly or
// through others. The reports of all other ranks count for nothing.
type view struct {
	Proposal
	voters Set
	least  int
	vote   uint64
}

// newView gives nil if a connected rank has yet to report.
func newView(self int, reports []*Report) *view {
	v := &view{voters: connected(self, reports)}
	if v.voters == nil {
		return nil
	}
	cuts := make([]Set, len(reports))
	for rank := range v.voters.All() {
		report := reports[rank]
		v.least = max(v.least, report.Least)
		for _, unreached := range []Set{report.Down, report.Suspects} {
			for peer := range unreached.All() {
				if peer != rank && v.voters.Has(peer) {
					cuts[rank].add(peer)
					cuts[peer].add(rank)
				}
			}
		}
	}
	v.Members = largestClique(v.voters, cuts)
	v.Name = mix(0, uint64(reports[self].Attempt))
	for rank := range v.Members.All() {
		v.Name = mix(mix(v.Name, uint64(rank)), reports[rank].Round)
	}
	v.vote = mix(v.Name, uint64(v.least))
	for _, word := range v.voters {
		v.vote = mix(v.vote, word)
	}
	v.vote |= 1
	return v
}

// connected gives the ranks that connections lead to, or nil if one of them has yet to report.
// A connection counts unless either end has reported it down.
func connected(self int, reports []*Report) Set {
	found, queue := SetOf(self), make([]int, 1, len(reports))
	queue[0] = self
	for next := 0; next < len(queue) && len(queue) < len(reports); next++ {
		from := queue[next]
		for rank, report := range reports {
			switch {
			case found.Has(rank) || reports[from].Down.Has(rank):
			case report == nil:
				return nil
			case !report.Down.Has(from):
				found.add(rank)
				queue = append(queue, rank)
			}
		}
	}
	return found
}

func (v *view) unanimous(reports []*Report) bool {
	for rank := range v.voters.All() {
		if reports[rank].Vote != v.vote {
			return false
		}
	}
	return true
}

// mix adds a value to a hash. Its inputs come from ranks that trust each other.
func mix(hash, value uint64) uint64 {
	const odd = 0x9e3779b97f4a7c15
	hash = (hash + odd ^ value) * odd
	hash = (hash ^ hash>>32) * odd
	return hash ^ hash>>29
}
