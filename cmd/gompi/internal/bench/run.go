package bench

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/gompi/gompi/pg"
)

// runner is one rank's part in a benchmark.
type runner struct {
	*Options
	ctx         context.Context //nolint:containedctx // a runner lives for one call of Run
	group       *pg.Group
	rank, ranks int
	device      *device // nil on a rank with host memory
	in, out     *memory
	works       []*pg.Work
	report      *Report
}

// Run takes part in a benchmark as one rank of g. Every rank gets the same report, and writes
// it to table a row at a time. It leaves g aborted if it fails.
func Run(ctx context.Context, g *pg.Group, o *Options, table io.Writer) (_ *Report, err error) {
	if err := o.Validate(g.Size()); err != nil {
		return nil, err
	}
	r := &runner{Options: o, ctx: ctx, group: g, rank: g.Rank(), ranks: g.Size()}
	defer func() {
		if err != nil {
			g.Abort() // calls in flight must let go of the memory
		}
		r.in.free()
		r.out.free()
		r.device.close()
	}()
	if err := r.allocate(); err != nil {
		return nil, err
	}
	places, err := r.places()
	if err != nil {
		return nil, err
	}
	r.report = newReport(o, places, table)
	if c, ok := findCollective(o.Test); ok {
		variants, _ := o.variants()
		err = r.runCollective(c, variants)
	} else {
		p, _ := findPattern(o.Test)
		err = r.runPattern(p)
	}
	if err != nil {
		return nil, err
	}
	r.report.finish()
	r.report.Paths = g.Status().VCIs[0].Paths
	return r.report, nil
}

func (r *runner) allocate() (err error) {
	if r.onDevice(r.rank) {
		if r.device, err = openDevice(r.rank); err != nil {
			return err
		}
	}
	if r.in, err = newMemory(int(r.Max), r.device); err != nil {
		return err
	}
	r.out, err = newMemory(int(r.Max), r.device)
	return err
}

// places tells every rank where all of them run.
func (r *runner) places() ([]string, error) {
	const width = 256
	mine, all := make([]byte, width), make([]byte, width*r.ranks)
	copy(mine, place(r.device))
	if err := pg.AllGather(r.ctx, r.group, all, mine); err != nil {
		return nil, err
	}
	var places []string
	for text := range slices.Chunk(all, width) {
		places = append(places, string(slices.DeleteFunc(text, func(c byte) bool { return c == 0 })))
	}
	return places, nil
}

// A trial is one step to be timed and checked. Its output is in the runner's out.
type trial struct {
	data     *data
	in       *memory
	extent   int // bytes in use, in either memory
	input    piece
	expected []piece
	step     func() error
	checked  bool
}

// measure times a trial and then checks one more step on fresh data, since reductions in place
// have overwritten theirs.
func (r *runner) measure(t trial) (*Timing, error) {
	if err := r.reset(t); err != nil {
		return nil, err
	}
	if err := r.repeat(t.step, r.Warmup); err != nil {
		return nil, err
	}
	if err := pg.Barrier(r.ctx, r.group); err != nil {
		return nil, err
	}
	began := time.Now()
	if err := r.repeat(t.step, r.Iters); err != nil {
		return nil, err
	}
	micros := time.Since(began).Seconds() * 1e6 / float64(r.Iters)
	times := make([]float64, r.ranks)
	if err := pg.AllGather(r.ctx, r.group, times, []float64{micros}); err != nil {
		return nil, err
	}
	var mean float64
	for _, micros := range times {
		mean += micros / float64(r.ranks)
	}
	timing := &Timing{Micros: [...]float64{times[0], mean, slices.Min(times), slices.Max(times)}[r.Average]}
	if !t.checked {
		return timing, nil
	}
	wrong, err := r.check(t)
	timing.Wrong = &wrong
	return timing, err
}

// repeat returns when the steps have finished, on the device too.
func (r *runner) repeat(step func() error, times int) error {
	for range times {
		if err := step(); err != nil {
			return err
		}
		if r.Blocking {
			if err := r.device.synchronize(); err != nil {
				return err
			}
		}
	}
	return cmp.Or(r.device.synchronize(), r.group.Err())
}

func (r *runner) reset(t trial) error {
	for i := range r.out.host[:t.extent] {
		r.out.host[i] = poison
	}
	t.data.fill(t.in.host, t.input)
	return cmp.Or(r.in.upload(t.extent), r.out.upload(t.extent))
}

// check counts the wrong elements on all ranks.
func (r *runner) check(t trial) (int, error) {
	if err := r.reset(t); err != nil {
		return 0, err
	}
	if err := r.repeat(t.step, 1); err != nil {
		return 0, err
	}
	if err := r.out.download(t.extent); err != nil {
		return 0, err
	}
	wrong := []int{0}
	for _, p := range t.expected {
		wrong[0] += t.data.wrong(r.out.host, p)
	}
	err := pg.AllReduce(r.ctx, r.group, wrong, pg.Sum)
	return wrong[0], err
}
