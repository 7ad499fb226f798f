package control

import (
	"net"
	"sync"

	"github.com/gompi/gompi/internal/bootstrap/mesh"
)

// graves is how many of its past groups a rank remembers.
const graves = 256

// Graveyard answers calls to the groups that a rank has lately left. Without it a caller could not
// tell them from groups that the rank has yet to make, and would wait for the timeout.
// The zero value is ready for use.
type Graveyard struct {
	mu    sync.Mutex
	stops [graves]func()
	next  int
}

func (g *Graveyard) bury(node *mesh.Node, group mesh.GroupID, cause string) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if stop := g.stops[g.next]; stop != nil {
		stop()
	}
	g.stops[g.next] = node.Serve(group, func(_ int, _ mesh.Purpose, conn net.Conn) {
		_, _ = conn.Write(append([]byte{gone}, encode(cause)...))
		_ = conn.Close()
	})
	g.next = (g.next + 1) % graves
}
