package sim_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/link/tcp"
	"github.com/gompi/gompi/internal/planning/algo"
	"github.com/gompi/gompi/internal/planning/plan"
	"github.com/gompi/gompi/internal/planning/sim"
)

// sample is a right set of plans for a test to break.
type sample struct {
	call  sim.Call
	plans []*plan.Plan
}

// flat has three ranks on one host.
func flat(kind plan.Kind, split bool) func() *sample {
	return func() *sample {
		s := &sample{call: sim.Call{Kind: kind, Hosts: make([]int, 3), RankOrder: true}}
		for rank := range s.call.Hosts {
			s.plans = append(s.plans, algo.Flat(kind, 3, 0, rank, split))
		}
		return s
	}
}

// spread has a small call among 16 ranks, each on its own host.
func spread(kind plan.Kind) func() *sample {
	return func() *sample {
		s := &sample{call: sim.Call{Kind: kind}}
		for rank := range 16 {
			s.call.Hosts = append(s.call.Hosts, rank)
		}
		t := algo.NewTopology(s.call.Hosts, tcp.Network.Prices)
		for rank := range s.call.Hosts {
			s.plans = append(s.plans, algo.Choose(t, algo.Shape{Kind: kind, Bytes: 64}).Plan(t, kind, 0, rank))
		}
		return s
	}
}

func (s *sample) check() (sim.Usage, error) {
	s.call.Rounds = 3
	s.call.Plan = func(rank int) *plan.Plan { return s.plans[rank] }
	return sim.Check(s.call)
}

// step returns a rank's step; a negative index counts from the end.
func (s *sample) step(rank, index int) *plan.Step {
	steps := s.plans[rank].Steps
	return &steps[(index+len(steps))%len(steps)]
}

func (s *sample) swap(rank, i, j int) {
	*s.step(rank, i), *s.step(rank, j) = *s.step(rank, j), *s.step(rank, i)
}

func (s *sample) drop(rank, index int) {
	s.plans[rank].Steps = slices.Delete(s.plans[rank].Steps, index, index+1)
}

func (s *sample) repeat(rank, index, more int) {
	for range more {
		s.plans[rank].Steps = slices.Insert(s.plans[rank].Steps, index, *s.step(rank, index))
	}
}

func (s *sample) all(change func(rank int, p *plan.Plan)) {
	for rank, p := range s.plans {
		change(rank, p)
	}
}

var (
	oneShot  = flat(plan.AllReduce, false) // send, fold
	twoShot  = flat(plan.AllReduce, true)  // send, send, fold, receive, receive
	allToAll = flat(plan.AllToAll, false)  // send, send, copy, receive, receive
	doubling = spread(plan.AllReduce)      // four times send, fold
)

var brokenPlans = []struct {
	name   string
	sample func() *sample
	change func(s *sample)
	want   string
}{
	{"contribution missing", oneShot, func(s *sample) { s.step(0, 1).Src = s.step(0, 1).Src[:2] }, "not one from each"},
	{"contribution twice", oneShot, func(s *sample) { s.step(0, 1).Src[1] = plan.Ref{Place: plan.In} }, "not one from each"},
	{"order differs among ranks", doubling, func(s *sample) { slices.Reverse(s.step(5, -1).Src) }, "another order"},
	{"order is not rank order", oneShot, func(s *sample) {
		s.all(func(rank int, _ *plan.Plan) { slices.Reverse(s.step(rank, 1).Src) })
	}, "not one fold in rank order"},
	{"raw marked Partial", oneShot, func(s *sample) { s.step(1, 1).Src[0].Partial = true }, "should have Partial false"},
	{"Partial missing", doubling, func(s *sample) { s.step(1, -1).Src[0].Partial = false }, "should have Partial true"},
	{"Final missing", oneShot, func(s *sample) { s.step(2, 1).Final = false }, "did not come from a Final"},
	{"Final too early", doubling, func(s *sample) { s.step(2, 1).Final = true }, "is Final, but"},
	{"Final twice", oneShot, func(s *sample) {
		out := []plan.Ref{{Place: plan.Out, Partial: true}}
		s.plans[0].Steps = append(s.plans[0].Steps, plan.Step{Src: out, Dst: out, Final: true})
	}, "Final fold again"},
	{"fold without an operator", allToAll, func(s *sample) { s.step(0, 2).Final = true }, "no operator"},
	{"blocks mixed in a run", spread(plan.ReduceScatter), func(s *sample) {
		s.plans[0].Steps = slices.Insert(s.plans[0].Steps, 2, plan.Step{
			Src: []plan.Ref{{Place: plan.Scratch, Index: 1}}, Dst: []plan.Ref{{Place: plan.Scratch}},
		})
	}, "folds block"},
	{"In written", oneShot, func(s *sample) { s.step(0, 1).Dst[0].Place = plan.In }, "writes In"},
	{"In overwritten in place", allToAll, func(s *sample) { s.swap(0, 1, 3) }, "in place it has overwritten"},
	{"Out read too early", oneShot, func(s *sample) { s.step(0, 0).Src[0].Place = plan.Out }, "reads Out 0 before"},
	{"Scratch read too early", spread(plan.AllGather), func(s *sample) { s.drop(3, 0) }, "reads Scratch 0 before"},
	{"Scratch too small", spread(plan.AllGather), func(s *sample) { s.plans[3].Scratch-- }, "Scratch 15 is out of range"},
	{"Out off the root", flat(plan.Reduce, false), func(s *sample) { s.step(1, 0).Dst[0] = plan.Ref{Place: plan.Out} }, "Out 0 is out of range"},
	{"In off the root", flat(plan.Scatter, false), func(s *sample) { s.step(1, 0).Src[0] = plan.Ref{Place: plan.In} }, "In 0 is out of range"},
	{"Out not written", allToAll, func(s *sample) { s.drop(1, 2) }, "Out 1 is never written"},
	{"data of the wrong rank", allToAll, func(s *sample) {
		s.step(0, 3).Dst, s.step(0, 4).Dst = s.step(0, 4).Dst, s.step(0, 3).Dst
	}, "holds the data of rank"},
	{"wrong block", twoShot, func(s *sample) {
		s.step(0, 3).Dst, s.step(0, 4).Dst = s.step(0, 4).Dst, s.step(0, 3).Dst
	}, "holds block"},
	{"sender's length", twoShot, func(s *sample) { s.step(0, 0).Block = 0 }, "has the length of"},
	{"receiver's length", allToAll, func(s *sample) { s.step(0, 3).Block -= 3 }, "has the length of"},
	{"run's length", spread(plan.AllGather), func(s *sample) { s.step(0, 3).Run-- }, "but rank 0 sent 1"},
	{"Run over several rounds", twoShot, func(s *sample) { s.step(0, 0).Run = 2 }, "not OneRound"},
	{"Width too small", doubling, func(s *sample) { s.all(func(_ int, p *plan.Plan) { p.Width-- }) }, "stages 8 tiles"},
	{"Width without Scratch", spread(plan.AllGather), func(s *sample) { s.all(func(_ int, p *plan.Plan) { p.Width = 0 }) }, "stages 1 tiles"},
	{"ranks disagree", twoShot, func(s *sample) { s.plans[2].Parts++ }, "but rank 0 has"},
	{"peer named twice", oneShot, func(s *sample) { s.step(0, 0).Dst[0] = s.step(0, 0).Dst[1] }, "named twice"},
	{"all receive first", oneShot, func(s *sample) { s.all(func(rank int, _ *plan.Plan) { s.swap(rank, 0, 1) }) }, "deadlock"},
	{"links too shallow", flat(plan.Barrier, false), func(s *sample) {
		s.all(func(rank int, _ *plan.Plan) { s.repeat(rank, 1, plan.Depth); s.repeat(rank, 0, plan.Depth) })
	}, "deadlock"},
	{"tile left over", flat(plan.Barrier, false), func(s *sample) { s.repeat(1, 0, 1) }, "left in the link from rank 1"},
	{"tile of an earlier round", oneShot, func(s *sample) { s.repeat(1, 0, 1) }, "tile of round 0"},
	{"barrier leaks", spread(plan.Barrier), func(s *sample) {
		s.all(func(_ int, p *plan.Plan) { p.Steps = p.Steps[2:] })
	}, "heard of 8 of 16"},
}

func TestRejectsBrokenPlans(t *testing.T) {
	for _, test := range brokenPlans {
		t.Run(test.name, func(t *testing.T) {
			s := test.sample()
			if _, err := s.check(); err != nil {
				t.Fatalf("before the change: %v", err)
			}
			test.change(s)
			if _, err := s.check(); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Fatalf("got %v, want an error with %q", err, test.want)
			}
		})
	}
}

func TestAcceptsFullLinks(t *testing.T) {
	s := flat(plan.Barrier, false)()
	s.all(func(rank int, _ *plan.Plan) { s.repeat(rank, 1, plan.Depth-1); s.repeat(rank, 0, plan.Depth-1) })
	if _, err := s.check(); err != nil {
		t.Fatal(err)
	}
}

func TestUsage(t *testing.T) {
	got, err := doubling().check()
	if want := (sim.Usage{Connections: 4, Width: 4 * plan.Depth}); err != nil || got != want {
		t.Fatalf("got %+v, %v, want %+v", got, err, want)
	}
}
