package conformance

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/pg"
)

var collectives = []pg.Kind{
	pg.KindAllReduce, pg.KindReduce, pg.KindBroadcast, pg.KindAllGather,
	pg.KindReduceScatter, pg.KindAllToAll, pg.KindGather, pg.KindScatter, pg.KindScan, pg.KindExclusiveScan,
}

// check runs one scenario and compares every byte of this rank's memory with the reference.
func check(t *testing.T, g *pg.Group, m *memory, s scenario) {
	t.Helper()
	rank, size, width := g.Rank(), g.Size(), s.typ.Size()
	hasIn := rank == s.root || s.kind != pg.KindBroadcast && s.kind != pg.KindScatter
	hasOut := rank == s.root || s.kind != pg.KindReduce && s.kind != pg.KindGather
	input, output := s.input(rank, size), s.output(rank, size)
	inCounts, _ := s.counts(size, func(to int) int { return s.count(rank, to) })
	outCounts, _ := s.counts(size, func(from int) int { return s.count(from, rank) })
	_, inBefore := s.counts(rank, func(to int) int { return inCounts[to] })
	_, outBefore := s.counts(rank, func(from int) int { return outCounts[from] })

	in := m.place(input, width, s.misalign, s.pieces)
	out := m.place(make([]byte, len(output)), width, s.misalign/2, s.pieces)
	switch {
	case !s.inPlace || !hasIn || !hasOut:
	case s.splitsInput() == s.joinsOutput():
		out = in
	case s.splitsInput():
		out = in.slice(inBefore*width, inBefore*width+len(output))
	default:
		in = out.slice(outBefore*width, outBefore*width+len(input))
		in.write(m.host, input)
	}
	c, want := pg.Call{Kind: s.kind, Op: s.op, Scale: scale, Root: s.root, Stream: m.stream}, m.commit()
	if hasIn {
		c.In = in.buffer(s.typ)
	}
	if hasOut {
		c.Out = out.buffer(s.typ)
	}
	if hasOut && s.contributors(rank, size) > 0 {
		out.write(want, output)
	}
	if s.uneven && s.splitsInput() {
		c.InCounts = inCounts
	}
	if s.uneven && s.joinsOutput() {
		c.OutCounts = outCounts
	}
	if err := perform(t, g, c, s.async); err != nil {
		t.Fatalf("%+v: %v", s, err)
	}
	m.verify(want, s)
	must(t, g.Err())
}

func perform(t *testing.T, g *pg.Group, c pg.Call, async bool) error {
	if !async {
		return g.Do(t.Context(), c)
	}
	w, err := g.Start(c)
	if err != nil {
		return err
	}
	<-w.Done() // without driving it, so that it is the progress thread's work
	return w.Err()
}

// vary chooses all that the caller has not, alike on every rank.
func vary(random *rand.Rand, size int, s scenario) scenario {
	s.seed, s.root, s.pieces = random.Uint64(), random.IntN(size), []int{1, 1, 1, 3}[random.IntN(4)]
	s.inPlace, s.async = random.IntN(2) == 0, random.IntN(3) == 0
	s.uneven = (s.splitsInput() || s.joinsOutput()) && random.IntN(3) == 0
	s.misalign = []int{0, 0, 1, 8, 2 * s.typ.Size()}[random.IntN(5)]
	s.exact = size > 8
	if s.op == pg.Avg && (s.kind == pg.KindScan || s.kind == pg.KindExclusiveScan) {
		s.kind = pg.KindAllReduce // Scans have no AVG.
	}
	return s
}

// checkLengths runs every collective at lengths round each of the given sizes in bytes.
func checkLengths(t *testing.T, g *pg.Group, m *memory, edges []int) {
	random, lengths := rand.New(rand.NewPCG(1, uint64(g.Size()))), []int{0, 1, 7}
	for _, edge := range edges {
		lengths = append(lengths, edge/4-1, edge/4, edge/4+1)
	}
	for _, kind := range collectives {
		for _, length := range lengths {
			op := []pg.Op{pg.Sum, pg.Sum, pg.Avg, pg.PremulSum, pg.Max}[random.IntN(5)]
			check(t, g, m, vary(random, g.Size(), scenario{kind: kind, typ: pg.Float32, op: op, length: length}))
		}
		must(t, pg.Barrier(t.Context(), g))
	}
}

// checkSmallSums runs the all_reduce that GPUs have a kernel of its own for, on each of its types.
func checkSmallSums(t *testing.T, g *pg.Group, m *memory) {
	random := rand.New(rand.NewPCG(3, uint64(g.Size())))
	for _, typ := range []pg.Type{pg.Float32, pg.BFloat16, pg.Float16} {
		for _, length := range []int{1, 7, 200, 9001} {
			op := []pg.Op{pg.Sum, pg.Avg}[random.IntN(2)]
			check(t, g, m, vary(random, g.Size(), scenario{kind: pg.KindAllReduce, typ: typ, op: op, length: length}))
		}
	}
}

// checkOperators runs every operator on every type that has it.
func checkOperators(t *testing.T, g *pg.Group, m *memory, length int) {
	random := rand.New(rand.NewPCG(2, uint64(g.Size())))
	reductions := slices.DeleteFunc(slices.Clone(collectives), func(k pg.Kind) bool {
		return k != pg.KindAllReduce && k != pg.KindReduce && k != pg.KindReduceScatter
	})
	for _, typ := range dtype.Types() {
		for _, op := range dtype.Ops() {
			if op.Supports(typ) {
				s := scenario{kind: reductions[random.IntN(3)], typ: pg.Type(typ), op: pg.Op(op), length: length + random.IntN(40)}
				check(t, g, m, vary(random, g.Size(), s))
				if s.kind = []pg.Kind{pg.KindScan, pg.KindExclusiveScan}[random.IntN(2)]; random.IntN(3) == 0 {
					check(t, g, m, vary(random, g.Size(), s))
				}
			}
		}
	}
}
