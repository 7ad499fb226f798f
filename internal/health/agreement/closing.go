package agreement

import (
	"context"
	"errors"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/internal/membership"
)

// The pause between two looks at a rank that was left out doubles from the first to the second.
const shortestLookPause, longestLookPause = 100 * time.Millisecond, time.Minute

// Narrow is that of membership.Machine.
func (a *Agreement) Narrow(ranks membership.Set) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.machine.Narrow(ranks)
}

// Retire is that of membership.Machine. No run may be under way.
func (a *Agreement) Retire() {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.machine.Retire()
}

// AwaitOthersGone returns once all ranks but these have exited or closed their last group, and so
// will not ask for an outcome, or when ctx ends.
func (a *Agreement) AwaitOthersGone(ctx context.Context, ranks membership.Set) {
	for rank, member := range a.members {
		for pause := shortestLookPause; !ranks.Has(rank) && !a.isGone(ctx, member); pause = min(2*pause, longestLookPause) {
			if !route.Pause(ctx, pause) {
				return
			}
		}
	}
}

func (a *Agreement) isGone(ctx context.Context, member int) bool {
	conn, err := a.node.Dial(ctx, member, a.id, mesh.Purpose{})
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, mesh.ErrGone) || errors.Is(err, mesh.ErrNoGroup)
}
