package control

import (
	"net"
	"sync"

	"github.com/gompi/gompi/internal/bootstrap/mesh"
)

// remembered is how many of its past groups a rank remembers.
const remembered = 256

// ClosedGroups answers the peers that connect to the groups that a rank has lately left. Without it
// a peer could not tell them from groups that the rank has yet to make, and would wait for the
// timeout. The zero value is ready for use.
type ClosedGroups struct {
	mu    sync.Mutex
	stops [remembered]func()
	next  int
}

func (g *ClosedGroups) add(node *mesh.Node, group mesh.GroupID, cause *Failure) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if stop := g.stops[g.next]; stop != nil {
		stop()
	}
	g.stops[g.next] = node.Serve(group, func(_ int, _ mesh.Purpose, conn net.Conn) {
		_, _ = conn.Write(append([]byte{gone}, encode(cause)...))
		_ = conn.Close()
	})
	g.next = (g.next + 1) % remembered
}
