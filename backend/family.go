package backend

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"sync"

	"github.com/gompi/gompi/internal/base/tasks"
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
	node         *mesh.Node
	members      []int                 // Each rank's number in the job.
	closedGroups *control.ClosedGroups // All families of a node share it.
	agreement    *agreement.Agreement
	tasks        *tasks.Group // These keep the former families open.

	mu     sync.Mutex      // It is taken before that of a former family, and before the agreement's.
	groups []*communicator // These are open. One is listed once more for each hold on it.
	made   map[mesh.GroupID]int
	// See former.go for these.
	former  []*family
	keepers int
	grown   membership.Set
}

// newFamily makes the family whose one member so far is c.
func newFamily(c *communicator, closedGroups *control.ClosedGroups) *family {
	f := &family{
		id: digest(c.id, "family"), node: c.node, members: c.members, closedGroups: closedGroups, tasks: tasks.New(),
		groups: []*communicator{c}, made: map[mesh.GroupID]int{},
	}
	f.agreement = agreement.New(c.node, f.id, c.members, c.rank, c.cfg.Heartbeat)
	return f
}

// toFamily gives the numbers that some of the group's ranks have in its family.
func (c *communicator) toFamily(ranks []int) membership.Set { return c.family.numbers(c.inJob(ranks)) }

// numbers gives the numbers that some members of the job have in the family.
func (f *family) numbers(members []int) membership.Set {
	return membership.SetOf(positions(f.members, membership.SetOf(members...))...)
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
		c.family.join(c)
		release = func() {
			c.family.leave(c)
			c.node.Release()
		}
	})
	if release == nil {
		return nil, c.refusal()
	}
	return release, nil
}

func (f *family) join(c *communicator) *family {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.groups = append(f.groups, c)
	return f
}

func (f *family) leave(c *communicator) {
	f.mu.Lock()
	defer f.mu.Unlock()
	at := slices.Index(f.groups, c)
	if f.groups = slices.Delete(f.groups, at, at+1); len(f.groups) > 0 {
		var members []int
		for _, group := range f.groups {
			members = append(members, group.members...)
		}
		f.agreement.Narrow(f.numbers(members))
		return
	}
	f.tasks.Stop()
	f.tasks.Wait()
	if f.former = nil; f.keepers == 0 {
		f.agreement.Close()
	} else {
		f.agreement.Narrow(f.grown)
		f.agreement.Retire()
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
