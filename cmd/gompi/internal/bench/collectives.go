package bench

import (
	"strings"

	"github.com/gompi/gompi/internal/planning/plan"
	"github.com/gompi/gompi/pg"
)

// A collective is the shape of one test. Buffers consist of blocks of equal length.
type collective struct {
	name string
	// kind is KindSend for sendrecv, in which each rank sends to the next.
	kind            pg.Kind
	reduces, rooted bool
	// wideIn and wideOut say which buffers have a block for each rank, rather than one.
	wideIn, wideOut bool
}

var collectives = []collective{
	describe(plan.AllReduce), describe(plan.Reduce), describe(plan.Broadcast), describe(plan.AllGather),
	describe(plan.ReduceScatter), describe(plan.AllToAll), describe(plan.Gather), describe(plan.Scatter),
	{name: "sendrecv", kind: pg.KindSend}, describe(plan.Barrier),
}

func describe(kind plan.Kind) collective {
	o := kind.Operation()
	return collective{name: o.Name, kind: pg.Kind(kind), reduces: o.Reduces, rooted: kind.Rooted(), wideIn: o.In == plan.Blocks, wideOut: o.Out == plan.Blocks}
}

// Tests lists the names of all tests.
func Tests() []string {
	var names []string
	for _, c := range collectives {
		names = append(names, c.name)
	}
	for _, p := range patterns {
		names = append(names, p.name)
	}
	return names
}

// bare lets a test be named as in nccl-tests and OSU too: alltoall_perf, osu_bw.
var bare = strings.NewReplacer("_perf", "", "osu_", "", "_", "", "-", "").Replace

func findCollective(name string) (collective, bool) {
	for _, c := range collectives {
		if bare(c.name) == bare(name) {
			return c, true
		}
	}
	return collective{}, false
}

// busFactor turns algorithm bandwidth into the load on each rank's link.
func (c collective) busFactor(ranks int) float64 {
	share := float64(ranks-1) / float64(ranks)
	switch {
	case c.kind == pg.KindAllReduce:
		return 2 * share
	case c.wideIn || c.wideOut:
		return share
	}
	return 1
}

// A layout places one call's buffers, in elements, on one rank.
type layout struct {
	inOffset, inCount   int
	outOffset, outCount int
	// expected is what the call must leave in the memory that holds its output.
	expected []piece
}

// layout lays out a call with blocks of k elements. In place, both buffers lie in one memory.
func (c collective) layout(rank, ranks, root, k int, inPlace bool) layout {
	l := layout{inCount: k, outCount: k}
	if c.wideIn {
		l.inCount *= ranks
	}
	if c.wideOut {
		l.outCount *= ranks
	}
	if inPlace && c.wideOut && !c.wideIn {
		l.inOffset = rank * k
	}
	if inPlace && c.wideIn && !c.wideOut {
		l.outOffset = rank * k
	}
	if rank != root && plan.Kind(c.kind).Operation().OutOnRoot {
		return l
	}
	for block := 0; block*k < l.outCount; block++ {
		p := piece{offset: l.outOffset + block*k, count: k}
		switch {
		case c.reduces:
			p.source = everyone
		case c.wideOut:
			p.source = block
		case c.rooted:
			p.source = root
		default:
			p.source = (rank + ranks - 1) % ranks
		}
		if c.wideIn {
			p.position = rank * k
		}
		l.expected = append(l.expected, p)
	}
	return l
}

func (r *runner) runCollective(c collective, variants []variant) error {
	sizes, blocks := r.sizes(), 1
	if c.wideIn || c.wideOut {
		blocks = r.ranks
	}
	if c.kind == pg.KindBarrier {
		sizes, variants = []int{0}, variants[:1]
	}
	for _, v := range variants {
		d, width := newData(v, r.ranks), v.element.t.Size()
		for _, size := range sizes {
			k := size / width / blocks
			row := Row{Size: k * blocks * width, Count: k, Type: v.element.name, Op: v.operator.name, Root: -1}
			if c.rooted {
				row.Root = r.Root
			}
			var err error
			if row.OutOfPlace, err = r.measureCollective(c, d, row, false); err != nil {
				return err
			}
			if row.InPlace, err = r.measureCollective(c, d, row, true); err != nil {
				return err
			}
			r.report.add(row)
		}
	}
	return nil
}

func (r *runner) measureCollective(c collective, d *data, row Row, inPlace bool) (*Timing, error) {
	// sendrecv has no form in place. As in nccl-tests, it is timed again and not checked.
	checked := r.Check && (!inPlace || c.kind != pg.KindSend)
	inPlace = inPlace && c.kind != pg.KindSend
	l, t, in := c.layout(r.rank, r.ranks, r.Root, row.Count, inPlace), d.element.t, r.in
	if inPlace {
		in = r.out
	}
	call := pg.Call{Kind: c.kind, Op: d.operator.op, Scale: premulScale, Root: max(row.Root, 0), Stream: r.device.stream()}
	if c.kind != pg.KindBarrier {
		call.In = in.buffer(l.inOffset, l.inCount, t)
		if !inPlace || c.wideIn != c.wideOut {
			call.Out = r.out.buffer(l.outOffset, l.outCount, t)
		}
	}
	step := func() error { return r.group.Do(r.ctx, call) }
	if c.kind == pg.KindSend {
		next, previous := (r.rank+1)%r.ranks, (r.rank+r.ranks-1)%r.ranks
		calls := []pg.Call{r.transfer(pg.KindRecv, previous, call.Out), r.transfer(pg.KindSend, next, call.In)}
		step = func() error { return r.together(calls) }
	}
	timing, err := r.measure(trial{
		data: d, in: in, extent: row.Size, step: step, checked: checked,
		input: piece{offset: l.inOffset, count: l.inCount, source: r.rank}, expected: l.expected,
	})
	if err != nil {
		return nil, err
	}
	timing.setBandwidth(row.Size, c.busFactor(r.ranks))
	return timing, nil
}
