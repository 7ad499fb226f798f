package membership

import (
	"encoding/binary"
	"slices"
)

// searchBudget bounds the sets that one search tries both ways. The problem is NP-hard, but only
// dozens of hosts that are cut from each other at random come near the bound. Beyond it the search
// drops the ranks with the most cuts, which every rank does alike.
const searchBudget = 20_000

// search finds the best set of ranks without a cut between any two.
type search struct {
	cuts  []Set // By rank. The relation is symmetric.
	known map[string]Set
}

func largestClique(ranks Set, cuts []Set) Set {
	return (&search{cuts: cuts, known: map[string]Set{}}).best(ranks)
}

// best solves each part that no cut joins to the rest by itself.
func (s *search) best(ranks Set) (clique Set) {
	var seen Set
	for rank := range ranks.All() {
		if len(s.cuts[rank]) == 0 {
			clique.add(rank)
		} else if !seen.Has(rank) {
			part := s.part(rank, ranks)
			seen, clique = seen.union(part), clique.union(s.branch(part))
		}
	}
	return clique
}

// part gives those of ranks that a chain of cuts leads to from first.
func (s *search) part(first int, ranks Set) Set {
	part := SetOf(first)
	for queue := []int{first}; len(queue) > 0; queue = queue[1:] {
		for rank := range s.cuts[queue[0]].All() {
			if ranks.Has(rank) && !part.Has(rank) {
				part.add(rank)
				queue = append(queue, rank)
			}
		}
	}
	return part
}

// branch tries a part with and without the rank that has the most cuts. Ranks with the same cuts,
// as those of one host have, stay or go together.
func (s *search) branch(part Set) Set {
	if part.Len() == 1 {
		return part
	}
	key, _ := binary.Append(nil, binary.LittleEndian, []uint64(part))
	if clique, ok := s.known[string(key)]; ok {
		return clique
	}
	var cuts, alike Set
	for rank := range part.All() {
		if own := s.cuts[rank].within(part); own.Len() > cuts.Len() {
			cuts, alike = own, SetOf(rank)
		} else if slices.Equal(own, cuts) {
			alike.add(rank)
		}
	}
	rest := part.minus(alike)
	clique := s.best(rest)
	if len(s.known) < searchBudget && part.Len()-cuts.Len() >= clique.Len() {
		if other := s.best(rest.minus(cuts)).union(alike); other.better(clique) {
			clique = other
		}
	}
	s.known[string(key)] = clique
	return clique
}
