package backend

import (
	"crypto/sha256"
	"fmt"
	"net"
	"sync"

	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
)

// family is a group and those that were shrunk from it.
//
// A death can let a shrink succeed on one rank and fail on another. The first then shrinks the new
// group while the second tries again on the old, and they must meet. So who is present, and what
// the next group is called, belong to the family.
type family struct {
	id           mesh.GroupID
	closedGroups *control.ClosedGroups // All families of a node share it.
	stopServing  func()                // It stops answering the probes of Shrink.

	mu     sync.Mutex
	groups int
	made   map[mesh.GroupID]int
}

// newFamily makes the family whose one member so far is the given group.
func newFamily(node *mesh.Node, group mesh.GroupID, closedGroups *control.ClosedGroups) *family {
	f := &family{id: digest(group, "family"), closedGroups: closedGroups, groups: 1, made: map[mesh.GroupID]int{}}
	f.stopServing = node.Serve(f.id, func(_ int, _ mesh.Purpose, conn net.Conn) { _ = conn.Close() })
	return f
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
		f.stopServing()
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
