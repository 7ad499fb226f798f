package algo

import (
	"math"
	"slices"

	"github.com/gompi/gompi/internal/planning/plan"
)

// Order says how freely a reduction may be folded. It has no effect on other operations.
type Order uint8

const (
	// DefaultOrder gives the bits that docs/go.md promises: those of rank order in a small group, and
	// in a large one those of the algorithm that defaultOrderPrices make the cheapest.
	DefaultOrder Order = iota
	// RankOrder is a fold in rank order, for any number of ranks.
	RankOrder
	// AnyOrder takes the fastest algorithm.
	AnyOrder
)

const (
	// maxRankOrder is the largest group that DefaultOrder always folds in rank order.
	maxRankOrder = 8
	// maxUncrowded is the most ranks on one host that are assumed to run at the same time.
	maxUncrowded = 16
)

// defaultOrderPrices decide users' bits, so neither they nor the costs that the algorithms give
// for them may change. TestDefaultOrderKeepsItsFolds holds them to that.
var defaultOrderPrices = plan.Prices{Hop: 20_000, Tile: 2_500, Byte: 1.0 / 3}

// Choose returns the algorithm with the least modelled time, or nil if s is not a collective. For
// up to 16 ranks on one host it is always one whose plans Flat returns.
func Choose(t *Topology, s Shape) *Algorithm {
	ordered := s.Kind.Reduces() && s.Order != AnyOrder && t.Hosts() > 1
	if ordered && s.Order == DefaultOrder && t.Size() > maxRankOrder {
		if a := cheapest(t, s, &defaultOrderPrices, func(a *Algorithm) bool { return !a.chained }); !a.flat {
			return a
		}
	}
	return cheapest(t, s, &t.network, func(a *Algorithm) bool {
		// Between hosts this sends more than its cost says, and a chain or a tree is never slower.
		wasteful := a == twoShot && s.Kind == plan.Reduce && t.Hosts() > 1
		return !wasteful && (!ordered || a.inRankOrder(t))
	})
}

func cheapest(t *Topology, s Shape, network *plan.Prices, eligible func(*Algorithm) bool) (best *Algorithm) {
	least := math.Inf(1)
	for _, a := range algorithms {
		if !a.allowed(t, s) || !eligible(a) {
			continue
		}
		if ns := a.nanoseconds(t, s, network); ns < least {
			best, least = a, ns
		}
	}
	return best
}

func (a *Algorithm) allowed(t *Topology, s Shape) bool {
	switch {
	case !slices.Contains(a.kinds, s.Kind):
		return false
	case !a.flat && t.Hosts() == 1 && t.Size() <= maxUncrowded:
		return false
	case a.oneRound && (s.Uneven || s.Bytes > MinOneRoundTile):
		return false
	}
	return a.suits == nil || a.suits(t, s)
}

// inRankOrder reports whether a's reductions have the bits of one fold in rank order. Every
// algorithm that suits one host folds its ranks in that way.
func (a *Algorithm) inRankOrder(t *Topology) bool {
	return a.flat || a.chained || t.Hosts() == 1 && a != doublingScan
}
