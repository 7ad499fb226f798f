package conformance

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

// manyCores lets a second thread send on any machine.
const manyCores = 64

func TestHierarchicalCallsOnDevices(t *testing.T) {
	cudatest.NeedMPS(t)
	settings := []setting{
		{ranks: 3, hosts: []int{0, 1, 0}, cores: manyCores},
		// The first host runs the plan with host threads, and the second with its GPUs.
		{ranks: 4, hosts: []int{0, 0, 1, 1}, onHost: []int{1}, cores: 1},
	}
	if !testing.Short() {
		settings = append(settings, setting{ranks: 5, hosts: []int{0, 0, 1, 1, 2}})
	}
	for _, s := range settings {
		s.tiny = true
		t.Run(s.String(), s.runOnDevices)
	}
}

// hierarchicalCalls is how many calls have finished on that path.
func hierarchicalCalls(t *testing.T, g *pg.Group) int {
	must(t, pg.Barrier(t.Context(), g))
	return int(g.Status().VCIs[0].Paths["hierarchical"])
}

// connect sets the path up, which a first call leaves undone if a rank is slow to load the kernels.
func connect(t *testing.T, g *pg.Group, m *memory) {
	check(t, g, m, scenario{kind: pg.KindAllReduce, typ: pg.Float32, op: pg.Sum, length: 1, pieces: 1, exact: true})
}

func TestHierarchicalDeviceBuffersLargerThanTheirStaging(t *testing.T) {
	if testing.Short() {
		t.Skip("it moves much data")
	}
	cudatest.NeedMPS(t)
	testjob.Job{Ranks: 4, Hosts: []int{0, 0, 1, 1}, Env: []string{fmt.Sprint("GOMPI_TEST_TUNING=cores=", manyCores)}}.Processes(t, func(t *testing.T, g *pg.Group) {
		m := deviceMemory(t, g.Rank())
		connect(t, g, m)
		for i, kind := range collectives {
			s := scenario{kind: kind, typ: pg.Float32, op: pg.Sum, length: 1<<17 + 701, pieces: 1 + i%2, seed: uint64(i), root: i % 4, inPlace: true}
			if kind == pg.KindAllReduce {
				s.typ, s.length = pg.BFloat16, 5<<20+1
			}
			check(t, g, m, s)
		}
		if calls := hierarchicalCalls(t, g); calls != len(collectives) {
			t.Errorf("%d calls took the hierarchical path", calls)
		}
	})
}

// Beyond 8 ranks the bits depend on the plan, so the reference is the same call on host memory.
func TestHierarchicalDeviceFoldsHaveTheBitsOfTheHosts(t *testing.T) {
	if testing.Short() {
		t.Skip("it has many ranks")
	}
	cudatest.NeedMPS(t)
	jobs := map[string]testjob.Job{"any order": {Ranks: 6, Hosts: []int{0, 0, 1, 1, 2, 2}, Env: []string{tiny, "GOMPI_ORDER=any"}}}
	if !cudatest.Real() {
		jobs["18 ranks on three hosts"] = testjob.Job{Ranks: 18, Hosts: []int{0, 0, 0, 0, 0, 0, 1, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2}, Env: []string{tiny}}
		jobs["17 ranks on one"] = testjob.Job{Ranks: 17, Env: []string{tiny}}
	}
	for name, job := range jobs {
		t.Run(name, func(t *testing.T) { job.Processes(t, compareWithHostMemory) })
	}
}

func compareWithHostMemory(t *testing.T, g *pg.Group) {
	m, random, calls := deviceMemory(t, g.Rank()), rand.New(rand.NewPCG(4, 1)), 0
	connect(t, g, m)
	for _, kind := range []pg.Kind{pg.KindAllReduce, pg.KindReduceScatter} {
		for typ, op := range []pg.Op{pg.Float32: pg.PremulSum, pg.BFloat16: pg.Avg} {
			if op == 0 {
				continue
			}
			s := scenario{kind: kind, typ: pg.Type(typ), op: op, length: 1500, seed: random.Uint64()}
			input, width := s.input(g.Rank(), g.Size()), s.typ.Size()
			output := make([]byte, s.length*width)
			in, out := m.place(input, width, 0, 1), m.place(output, width, 0, 1)
			c, want := pg.Call{Kind: kind, Op: op, Scale: scale, In: pg.Slice(input).As(s.typ), Out: pg.Slice(output).As(s.typ)}, m.commit()
			must(t, g.Do(t.Context(), c))
			out.write(want, output)
			c.In, c.Out, c.Stream = in.buffer(s.typ), out.buffer(s.typ), m.stream
			must(t, g.Do(t.Context(), c))
			m.verify(want, s)
			calls++
		}
	}
	if got := hierarchicalCalls(t, g); got != calls {
		t.Errorf("%d of %d calls took the hierarchical path", got, calls)
	}
}
