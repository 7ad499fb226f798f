package faults

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/gompi/gompi/pg"
)

// side is one way to make a call, and its words in an error.
type side struct {
	call  pg.Call
	words string
}

// mismatches gives, for each way to disagree, the odd rank's call and that of all others.
func (r *rank) mismatches(odd int) [][2]side {
	sum := func(count int, t pg.Type, op pg.Op) side {
		return side{pg.Call{Kind: pg.KindAllReduce, Op: op, In: r.zeros(count * t.Size() / 4).As(t)}, fmt.Sprintf("all_reduce of %d %v with %v", count, t, op)}
	}
	broadcast := func(root int) side {
		return side{pg.Call{Kind: pg.KindBroadcast, In: r.zeros(8), Root: root}, fmt.Sprint("broadcast of 8 int32 at root ", root)}
	}
	reduce := func(root int) side {
		return side{pg.Call{Kind: pg.KindReduce, Op: pg.Sum, In: r.zeros(8), Root: root}, fmt.Sprint("reduce of 8 int32 with SUM at root ", root)}
	}
	scaled := func(scale float64) side {
		s := sum(8, pg.Float32, pg.PremulSum)
		s.call.Scale, s.words = scale, fmt.Sprint(s.words, " by ", scale)
		return s
	}
	gather := func(first, second int) side {
		counts := append([]int{first, second}, slices.Repeat([]int{1}, r.size-2)...)
		c := pg.Call{Kind: pg.KindAllGather, In: r.zeros(counts[r.id]), Out: r.zeros(first + second + r.size - 2), OutCounts: counts}
		return side{c, fmt.Sprintf("in blocks of [%d %d", first, second)}
	}
	named := func(name, words string) side {
		return side{pg.Call{Kind: pg.KindBroadcast, In: r.zeros(8).As(pg.Uint8), TypeName: name}, "broadcast of 32 " + words}
	}
	record := strings.Repeat("field, ", 50)
	usual := sum(8, pg.Int32, pg.Sum)
	return [][2]side{
		{{pg.Call{Kind: pg.KindBarrier}, "barrier"}, usual},
		{broadcast(0), usual},
		{sum(9, pg.Int32, pg.Sum), usual},
		{sum(1<<18, pg.Int32, pg.Sum), usual}, // by another algorithm
		{usual, sum(1<<18, pg.Int32, pg.Sum)},
		{sum(8, pg.Float16, pg.Sum), sum(8, pg.BFloat16, pg.Sum)},
		{named("S4", "bytes of S4"), named("U1", "bytes of U1")},
		{named("", "uint8"), named("U1", "bytes of U1")},
		{named(record+"a", "bytes of field"), named(record+"b", "bytes of field")},
		{sum(8, pg.Int32, pg.Max), usual},
		{scaled(2), scaled(3)},
		{gather(2, 3), gather(3, 2)},
		{reduce(0), reduce(odd)},       // all only send
		{broadcast(odd), broadcast(0)}, // two roots
		{broadcast(0), broadcast(odd)}, // all only wait
	}
}

func checkMismatches(r *rank) {
	odd := r.size - 1
	for _, sides := range r.mismatches(odd) {
		g, mine := r.spare(), sides[1]
		if r.id == odd {
			mine = sides[0]
		}
		err := r.sum(g, 5)
		if err == nil {
			err = r.do(g, mine.call)
		}
		if err == nil {
			err = r.failure(g)
		}
		r.expect(err, pg.ErrMismatch, "in call 2 on VCI 0", fmt.Sprintf("rank %d called", odd), sides[0].words, sides[1].words)
		r.expect(pg.Barrier(r.Context(), g), pg.ErrMismatch, err.Error())
		r.release()
		if err := g.Close(); err != nil && r.device == nil {
			r.Errorf("Close repeats %v", err)
		}
	}
	r.works(r.g, r.allBut()...)
}

// release checks that the rank's stream is not left parked.
func (r *rank) release() {
	r.Helper()
	if r.device != nil {
		r.must(r.inTime(func() error { return r.device.Synchronize(r.stream) }))
	}
}

func TestMismatchedCalls(t *testing.T) { scenario{on: everyLink}.run(t, checkMismatches) }

func TestDeviceMismatchedCalls(t *testing.T) {
	scenario{on: pairs, device: true}.run(t, checkMismatches)
}

func checkMessagesThatDoNotFit(r *rank) {
	for _, c := range []struct {
		sent, room pg.Buffer
	}{
		{r.zeros(9), r.zeros(8)},
		{r.zeros(1 << 16), r.zeros(1<<16 - 1)},
		{r.zeros(8).As(pg.Float32), r.zeros(8)},
	} {
		g := r.spare()
		var err error
		if r.id == 0 {
			err = r.do(g, send(c.sent, 1))
		}
		if r.id == 1 {
			err = r.do(g, recv(c.room, 0))
		} else if err == nil {
			err = r.failure(g)
		}
		r.expect(err, pg.ErrMismatch, fmt.Sprintf("rank 0 sent %d %v", c.sent.Len(), c.sent.Type()), fmt.Sprintf("rank 1's recv of %d int32", c.room.Len()))
		r.release()
		_ = g.Close()
	}
}

func TestMessagesOfNamedTypes(t *testing.T) {
	scenario{on: pairs}.run(t, func(r *rank) {
		for _, c := range []struct {
			types   [2]pg.Type
			names   [2]string
			refusal string
		}{
			{[2]pg.Type{pg.Uint8, pg.Uint8}, [2]string{"S4", "S4"}, ""},
			{[2]pg.Type{pg.Uint8, pg.Uint8}, [2]string{"S4", ""}, ""},
			{[2]pg.Type{pg.Uint8, pg.Uint8}, [2]string{"", "S4"}, ""},
			{[2]pg.Type{pg.Uint8, pg.Uint8}, [2]string{"S4", "U1"}, "sent 32 bytes of another type with tag 7, which does not fit rank 1's recv of 32 bytes of U1"},
			{[2]pg.Type{pg.Uint8, pg.Int32}, [2]string{"S4", ""}, "sent 32 bytes of another type"},
			{[2]pg.Type{pg.Int32, pg.Uint8}, [2]string{"", "S4"}, "sent 8 int32"},
		} {
			g, xs := r.spare(), pattern(8, r.id)
			mine := pg.Slice(xs).As(c.types[r.id])
			call := []pg.Call{send(mine, 1), recv(mine, 0)}[r.id]
			call.Tag, call.TypeName = 7, c.names[r.id]
			err := r.do(g, call)
			if c.refusal == "" {
				r.must(err)
				r.equal(xs, pattern(8, 0))
			} else {
				r.expect(r.failure(g), pg.ErrMismatch, c.refusal)
			}
			_ = g.Close()
		}
	})
}

func TestMessagesThatDoNotFit(t *testing.T) {
	scenario{on: bothLinks}.run(t, checkMessagesThatDoNotFit)
}

func TestDeviceMessagesThatDoNotFit(t *testing.T) {
	scenario{on: pairs, device: true}.run(t, checkMessagesThatDoNotFit)
}

func checkSplitsThatDiffer(r *rank) {
	r.must(r.sum(r.g, 5))
	r.meet()
	in, out := slices.Repeat([]int{4}, r.size), slices.Repeat([]int{4}, r.size)
	if r.id == 0 {
		in[1] = 7
	}
	err := r.do(r.g, pg.Call{Kind: pg.KindAllToAll, In: r.zeros(4*r.size + in[1] - 4), Out: r.zeros(4 * r.size), InCounts: in, OutCounts: out})
	if err == nil && r.id != 1 {
		err = r.failure(r.g)
	}
	r.expect(err, pg.ErrMismatch, "call 2", "rank 0 sends 7 elements to rank 1, which expects 4")
	r.release()
	_ = r.g.Close()
}

func TestSplitsThatDiffer(t *testing.T) { scenario{on: everyLink}.run(t, checkSplitsThatDiffer) }

func TestDeviceSplitsThatDiffer(t *testing.T) {
	scenario{on: pairs, device: true}.run(t, checkSplitsThatDiffer)
}

func TestMismatchOnAReservedVCI(t *testing.T) {
	scenario{on: []layout{mixed}}.run(t, func(r *rank) {
		g, err := r.g.Reserve(0)
		r.must(err)
		r.meet()
		r.expect(r.do(g, allReduce(r.zeros(8+r.id))), pg.ErrMismatch, "in call 1 on VCI 1")
	})
}

// Both ranks only send, and the first has gone before the second begins.
func TestMismatchWithARankThatHasClosed(t *testing.T) {
	scenario{on: pairs[:1]}.run(t, func(r *rank) {
		if r.id == 1 {
			r.await("closed")
		}
		r.must(pg.Broadcast(r.Context(), r.g, pattern(8, r.id), r.id))
		if r.id == 0 {
			r.must(r.g.Close())
			r.signal("closed")
		} else {
			r.expect(r.failure(r.g), pg.ErrMismatch, "call 1", "at root 0", "at root 1")
		}
	})
}
