package backend

import (
	"slices"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
)

// roster says who a group's ranks are, and where. It never changes. Its slices go by rank.
type roster struct {
	node       *mesh.Node
	rank, size int
	members    []int // The ranks' numbers in the job, as node knows them.
	jobRanks   []int // The numbers by which the user knows the ranks outside this group.
	hosts      []int
	localIndex []int // A rank's index among those of this host, or -1.
	localRanks int
}

// newRoster describes the group of some of a job's ranks. userRanks is config.Config's JobRanks.
func newRoster(node *mesh.Node, members, userRanks []int) roster {
	r := roster{node: node, rank: slices.Index(members, node.Rank()), size: len(members), members: members, jobRanks: slices.Clone(members)}
	here := node.Member(node.Rank()).Host
	for rank, member := range members {
		r.hosts, r.localIndex = append(r.hosts, node.Member(member).Host), append(r.localIndex, -1)
		if r.hosts[rank] == here {
			r.localIndex[rank] = r.localRanks
			r.localRanks++
		}
		if userRanks != nil {
			r.jobRanks[rank] = userRanks[member]
		}
	}
	return r
}

func (r *roster) member(rank int) mesh.Member { return r.node.Member(r.members[rank]) }

// inJob gives the numbers that some ranks have in the job.
func (r *roster) inJob(ranks []int) []int {
	members := make([]int, len(ranks))
	for i, rank := range ranks {
		members[i] = r.members[rank]
	}
	return members
}

// checkRanks refuses a list that has a rank twice, or one that the group does not have.
func (r *roster) checkRanks(ranks []int) error {
	seen := make([]bool, r.size)
	for _, rank := range ranks {
		if rank < 0 || rank >= r.size {
			return fault.Argumentf("rank %d is not among the ranks 0 to %d", rank, r.size-1)
		}
		if seen[rank] {
			return fault.Argumentf("rank %d is listed twice in %v", rank, ranks)
		}
		seen[rank] = true
	}
	return nil
}

func allRanks(size int) []int {
	ranks := make([]int, size)
	for rank := range ranks {
		ranks[rank] = rank
	}
	return ranks
}
