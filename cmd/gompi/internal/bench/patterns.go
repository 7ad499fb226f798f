package bench

import (
	"github.com/gompi/gompi/pg"
)

// A pattern is one of OSU's tests between two ranks.
type pattern struct {
	name, alias, title string
	// directions is the number of ranks that send a window at once, or 0 for a ping-pong.
	directions int
}

var patterns = []pattern{
	{"latency", "pingpong", "Latency", 0},
	{"bw", "bandwidth", "Bandwidth", 1},
	{"bibw", "bibandwidth", "Bi-Directional Bandwidth", 2},
}

func findPattern(name string) (pattern, bool) {
	for _, p := range patterns {
		if bare(name) == p.name || bare(name) == p.alias {
			return p, true
		}
	}
	return pattern{}, false
}

func (r *runner) runPattern(p pattern) error {
	d := newData(variant{element: octet}, r.ranks)
	for _, size := range r.sizes() {
		t, moved := r.pingPong(size), size
		if p.directions > 0 {
			t, moved = r.windows(size, p.directions), size*r.Window*p.directions
		}
		t.data, t.in, t.checked = d, r.in, r.Check
		t.input = piece{count: t.extent, source: r.rank}
		if r.rank == 1 || p.directions != 1 {
			t.expected = []piece{{count: t.extent, source: 1 - r.rank}}
		}
		timing, err := r.measure(t)
		if err != nil {
			return err
		}
		if p.directions == 0 {
			timing.Micros /= 2 // one way
		}
		timing.setBandwidth(moved, 1)
		r.report.add(Row{Size: size, Count: size, Type: octet.name, Op: "none", Root: -1, OutOfPlace: timing})
	}
	return nil
}

func (r *runner) pingPong(size int) trial {
	first := r.transfer(pg.KindSend, 1-r.rank, r.in.buffer(0, size, pg.Uint8))
	second := r.transfer(pg.KindRecv, 1-r.rank, r.out.buffer(0, size, pg.Uint8))
	if r.rank == 1 {
		first, second = second, first
	}
	return trial{extent: size, step: func() error {
		for _, call := range [...]*pg.Call{&first, &second} {
			if err := r.group.Do(r.ctx, *call); err != nil {
				return err
			}
			if err := r.device.synchronize(); err != nil {
				return err
			}
		}
		return nil
	}}
}

// windows keeps a window of messages in flight. They lie side by side as far as the memory goes,
// and then start over, with the same contents.
func (r *runner) windows(size, directions int) trial {
	places := min(r.Window, max(1, int(r.Max)/max(1, size)))
	var calls []pg.Call
	for i := range r.Window {
		if r.rank == 1 || directions == 2 {
			calls = append(calls, r.transfer(pg.KindRecv, 1-r.rank, r.out.buffer(i%places*size, size, pg.Uint8)))
		}
		if r.rank == 0 || directions == 2 {
			calls = append(calls, r.transfer(pg.KindSend, 1-r.rank, r.in.buffer(i%places*size, size, pg.Uint8)))
		}
	}
	receipt := make([]byte, 1)
	return trial{extent: places * size, step: func() error {
		if err := r.together(calls); err != nil || directions == 2 {
			return err
		}
		if r.rank == 0 {
			return pg.Recv(r.ctx, r.group, receipt, 1, 1)
		}
		return pg.Send(r.ctx, r.group, receipt, 0, 1)
	}}
}

func (r *runner) transfer(kind pg.Kind, peer int, buffer pg.Buffer) pg.Call {
	if kind == pg.KindSend {
		return pg.Call{Kind: kind, Peer: peer, In: buffer, Stream: r.device.stream()}
	}
	return pg.Call{Kind: kind, Peer: peer, Out: buffer, Stream: r.device.stream()}
}

// together starts all calls and then waits for all.
func (r *runner) together(calls []pg.Call) error {
	r.works = r.works[:0]
	for _, call := range calls {
		w, err := r.group.Start(call)
		if err != nil {
			return err
		}
		r.works = append(r.works, w)
	}
	for _, w := range r.works {
		if err := w.Wait(r.ctx); err != nil {
			return err
		}
	}
	return nil
}
