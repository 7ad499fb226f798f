// Package sim runs all ranks' plans of a collective on symbols instead of data, so that group sizes
// that no test machine can start are still checked.
//
// A symbol says which tile of which block it is, and whose contributions were folded into it in
// what order. Links hold plan.Depth tiles. A rank's steps do not depend on timing, so if one
// schedule finishes, all do, with the same results.
//
// One run checks both the in-place and the out-of-place form. In and Out are kept apart, and it is
// an error to read a block of In after changing the block of Out that may be the same memory.
package sim

import (
	"fmt"

	"github.com/gompi/gompi/internal/planning/plan"
)

// MaxRanks is the largest group that can be simulated.
const MaxRanks = 4096

// Call is a collective and the plans that claim to perform it.
type Call struct {
	Kind  plan.Kind
	Root  int
	Hosts []int // Ranks with equal values share memory.
	// Plan returns a rank's plan. It is called once per rank and the plan is not kept.
	Plan func(rank int) *plan.Plan
	// Rounds is the number of tiles in the longest block. Other blocks get fewer, so that their steps
	// are skipped. OneRound plans have one round whatever it says.
	Rounds int
	// RankOrder demands that a reduction be one fold of the raw contributions in rank order, which an
	// Unrounded plan may take in several steps.
	RankOrder bool
}

// Usage is the most that any rank's plan needs.
type Usage struct {
	Connections int // A rank sends to or receives from this many on other hosts.
	Width       int // A rank stages this many tiles.
}

// Check returns the first way in which the plans break the rules of package plan or fail to
// perform the call.
func Check(c Call) (Usage, error) {
	if n := len(c.Hosts); n < 1 || n > MaxRanks || !c.Kind.Collective() || c.Root < 0 || c.Root >= n {
		return Usage{}, fmt.Errorf("cannot simulate %v with %d ranks and root %d", c.Kind, n, c.Root)
	}
	m := newMachine(c)
	var usage Usage
	for rank := range c.Hosts {
		u, err := m.load(rank, c.Plan(rank))
		if err != nil {
			return usage, fmt.Errorf("rank %d: %w", rank, err)
		}
		usage = Usage{Connections: max(usage.Connections, u.Connections), Width: max(usage.Width, u.Width)}
	}
	return usage, m.run()
}
