package backend

import (
	"crypto/sha256"
	"fmt"
	"sync"

	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/health/agreement"
	"github.com/gompi/gompi/internal/membership"
)

// family is a group and those that were shrunk from it.
//
// A death can let a shrink succeed on one rank and fail on another. The first then shrinks the new
// group while the second tries again on the old, and they must meet. So the agreement on who is
// left belongs to the family, and numbers the ranks as its first group does.
type family struct {
	id           mesh.GroupID
	members      []int                 // Each rank's number in the job.
	closedGroups *control.ClosedGroups // All families of a node share it.
	agreement    *agreement.Agreement

	mu     sync.Mutex
	groups int
	made   map[mesh.GroupID]int
}

// newFamily makes the family whose one member so far is c.
func newFamily(c *communicator, closedGroups *control.ClosedGroups) *family {
	f := &family{id: digest(c.id, "family"), members: c.members, closedGroups: closedGroups, groups: 1, made: map[mesh.GroupID]int{}}
	f.agreement = agreement.New(c.node, f.id, c.members, c.rank, c.cfg.Heartbeat)
	return f
}

// toFamily gives the numbers that some of the group's ranks have in its family.
func (c *communicator) toFamily(ranks []int) membership.Set {
	return membership.SetOf(positions(c.family.members, membership.SetOf(c.inJob(ranks)...))...)
}

// fromFamily gives the group's numbers for those of a family's ranks that it has.
func (c *communicator) fromFamily(ranks membership.Set) []int {
	var members []int
	for rank, member := range c.family.members {
		if ranks.Has(rank) {
			members = append(members, member)
		}
	}
	return positions(c.members, membership.SetOf(members...))
}

func positions(members []int, wanted membership.Set) (ranks []int) {
	for rank, member := range members {
		if wanted.Has(member) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// hold keeps the node and the family from a teardown of the group, until release is called.
func (c *communicator) hold() (release func(), err error) {
	c.tasks.UnlessStopped(func() {
		c.node.Retain()
		c.family.join()
		release = func() {
			c.family.leave()
			c.node.Release()
		}
	})
	if release == nil {
		return nil, c.refusal()
	}
	return release, nil
}

func (f *family) join() *family {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.groups++
	return f
}

func (f *family) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.groups--; f.groups == 0 {
		f.agreement.Close()
	}
}

// nextName names a new group, alike on all ranks that have made as many of the same parent and ranks.
func (f *family) nextName(parent mesh.GroupID, ranks []int) mesh.GroupID {
	key := digest(parent, ranks)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.made[key]++
	return digest(key, f.made[key])
}

func digest(parts ...any) mesh.GroupID {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return mesh.GroupID(sum[:16])
}
