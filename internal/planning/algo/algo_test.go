package algo

import (
	"reflect"
	"slices"
	"testing"

	"github.com/gompi/gompi/internal/link/tcp"
	"github.com/gompi/gompi/internal/planning/plan"
)

var collectives = []plan.Kind{
	plan.Barrier, plan.AllReduce, plan.Reduce, plan.Broadcast, plan.AllGather, plan.ReduceScatter,
	plan.AllToAll, plan.Gather, plan.Scatter, plan.Scan, plan.ExclusiveScan,
}

// forEachChoice calls visit with the choice for every kind of shape on many topologies.
func forEachChoice(visit func(t *Topology, s Shape, a *Algorithm)) {
	sizes := []int{0, MinOneRoundTile + 1}
	for bytes := 1; bytes <= 1<<36; bytes *= 2 {
		sizes = append(sizes, bytes)
	}
	for _, n := range []int{1, 2, 3, 5, 8, 9, 16, 17, 64, 100, 1024, 4096} {
		for _, hosts := range [][]int{evenHosts(n, n), evenHosts(n, 1), evenHosts(n, 8), unevenHosts(n, 1, 5)} {
			t := overTCP(hosts)
			for _, kind := range collectives {
				for _, bytes := range sizes {
					for _, uneven := range []bool{false, true} {
						s := Shape{Kind: kind, Bytes: bytes, Uneven: uneven}
						visit(t, s, Choose(t, s))
					}
				}
			}
		}
	}
}

func TestChooseKeepsItsPromises(t *testing.T) {
	forEachChoice(func(topology *Topology, s Shape, a *Algorithm) {
		var broken string
		n := topology.Size()
		pairwise := s.Kind == plan.AllToAll || s.Kind == plan.Gather || s.Kind == plan.Scatter
		unknownSizes := s.Kind == plan.AllToAll && s.Uneven
		switch {
		case a == nil:
			broken = "no algorithm"
		case !a.flat && topology.Hosts() == 1 && n <= 16:
			broken = a.Name + " is not flat"
		case !a.inRankOrder(topology) && s.Kind.Reduces() && n <= 8:
			broken = a.Name + " does not fold in rank order"
		case a.oneRound && (s.Uneven || s.Bytes > MinOneRoundTile):
			broken = a.Name + " needs equal blocks in one tile"
		case unknownSizes && a != direct:
			broken = a.Name + " forwards blocks of unknown length"
		case a.flat && n-topology.minLocal > 8 && !unknownSizes && (!pairwise || s.Bytes <= MinOneRoundTile):
			broken = a.Name + " connects to every rank"
		default:
			return
		}
		t.Fatalf("%+v, %d ranks on %d hosts: %s", s, n, topology.Hosts(), broken)
	})
}

func TestEveryAlgorithmIsChosenSomewhere(t *testing.T) {
	chosen := make(map[*Algorithm]map[plan.Kind]bool)
	for _, a := range algorithms {
		chosen[a] = make(map[plan.Kind]bool)
	}
	forEachChoice(func(t *Topology, s Shape, a *Algorithm) {
		s.Order = RankOrder
		chosen[a][s.Kind], chosen[Choose(t, s)][s.Kind] = true, true
	})
	for _, a := range algorithms {
		for _, kind := range a.kinds {
			if !chosen[a][kind] {
				t.Errorf("%s is never chosen for %v", a.Name, kind)
			}
		}
	}
}

func TestTwoRanksTakeTwoShotsFrom128KiB(t *testing.T) {
	topology := overTCP([]int{0, 0})
	for bytes := 1; bytes <= 1<<32; bytes *= 2 {
		want := oneShot
		if bytes >= 128<<10 {
			want = twoShot
		}
		if got := Choose(topology, Shape{Kind: plan.AllReduce, Bytes: bytes}); got != want {
			t.Errorf("%d bytes: got %s, want %s", bytes, got.Name, want.Name)
		}
	}
}

func TestChooseDoesNotAllocate(t *testing.T) {
	topology := overTCP(unevenHosts(100, 2, 9))
	for _, kind := range collectives {
		if n := testing.AllocsPerRun(30, func() { Choose(topology, Shape{Kind: kind, Bytes: 800}) }); n > 0 {
			t.Errorf("%v: %v allocations", kind, n)
		}
	}
}

func TestTopology(t *testing.T) {
	topology := overTCP([]int{9, -4, 9, 0, -4, 9})
	if got, want := []int{topology.Size(), topology.Hosts(), topology.MaxLocal()}, []int{6, 3, 3}; !slices.Equal(got, want) {
		t.Errorf("size, hosts and most local ranks are %v, want %v", got, want)
	}
	if got, want := topology.on(1), []int{1, 4}; !slices.Equal(got, want) {
		t.Errorf("host 1 has ranks %v, want %v", got, want)
	}
}

// Ranks with host and with device buffers may meet in one call, the first following Choose and the
// second Flat.
func TestFlatIsWhatChooseGivesOnOneHost(t *testing.T) {
	topology := overTCP(make([]int, 5))
	for _, kind := range collectives {
		for _, bytes := range []int{0, 1 << 30} {
			a := Choose(topology, Shape{Kind: kind, Root: 3, Bytes: bytes})
			if !reflect.DeepEqual(a.Plan(topology, kind, 3, 1), Flat(kind, 5, 3, 1, a == twoShot)) {
				t.Errorf("%v of %d bytes: %s differs from Flat", kind, bytes, a.Name)
			}
		}
	}
}

func TestFlatPlansCanBeLowered(t *testing.T) {
	for _, kind := range collectives {
		for size := 1; size <= 9; size++ {
			for _, split := range []bool{false, true} {
				plans := make([]*plan.Plan, size)
				for rank := range plans {
					plans[rank] = Flat(kind, size, size/2, rank, split)
				}
				if problem := lower(plans); problem != "" {
					t.Errorf("%v, %d ranks, split %t: %s", kind, size, split, problem)
				}
			}
		}
	}
}

// lower runs the plans in phases, in each of which a rank sees only what the last phase sent.
func lower(plans []*plan.Plan) (problem string) {
	type link struct{ from, to int32 }
	arrived := make(map[link]bool)
	for range 3 { // two phases of sending, and the receiving of the second
		sent := make(map[link]bool)
		for rank, p := range plans {
			late := func(r ref) bool { return r.Place == plan.Peer && !arrived[link{r.Index, int32(rank)}] }
			for ; len(p.Steps) > 0 && !slices.ContainsFunc(p.Steps[0].Src, late); p.Steps = p.Steps[1:] {
				step := p.Steps[0]
				if p.Scratch > 0 || p.Width > 0 || step.Run > 1 {
					return "uses Scratch or Run"
				}
				for _, src := range step.Src {
					if src.Place == plan.Peer {
						delete(arrived, link{src.Index, int32(rank)})
					}
				}
				for _, dst := range step.Dst {
					if l := (link{int32(rank), dst.Index}); dst.Place == plan.Peer {
						if sent[l] {
							return "sends a peer two tiles in one phase"
						}
						sent[l] = true
					}
				}
			}
		}
		arrived = sent
	}
	if slices.ContainsFunc(plans, func(p *plan.Plan) bool { return len(p.Steps) > 0 }) {
		return "does not finish in two phases"
	}
	return ""
}

func overTCP(hosts []int) *Topology { return NewTopology(hosts, tcp.Network.Prices) }
