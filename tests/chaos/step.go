package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/gompi/gompi/pg"
)

// step is one call on every rank, with the plain reference for its result. KindSend stands for a
// send to the next rank and a receive from the one before.
type step struct {
	number, size int
	kind         pg.Kind
	typ          pg.Type // Int32 or Float32
	op           pg.Op
	root         int
	count        int   // of the buffer, or of each of its blocks
	shares       []int // the blocks' counts, if uneven
	async        bool
	inPlace      bool
	delays       []time.Duration
}

var collectives = []pg.Kind{
	pg.KindBarrier, pg.KindAllReduce, pg.KindAllReduce, pg.KindReduce, pg.KindBroadcast, pg.KindAllGather,
	pg.KindReduceScatter, pg.KindAllToAll, pg.KindGather, pg.KindScatter,
}

func newStep(random *rand.Rand, number, size, longest int) step {
	s := step{
		number: number, size: size, kind: pick(random, collectives...), typ: pick(random, pg.Int32, pg.Float32),
		op: pick(random, pg.Sum, pg.Min, pg.Max), root: random.IntN(size), count: spread(random, longest),
		async: random.IntN(3) == 0, inPlace: random.IntN(2) == 0, delays: make([]time.Duration, size),
	}
	if random.IntN(8) == 0 {
		s.kind = pg.KindSend
	}
	if random.IntN(4) == 0 {
		s.delays[random.IntN(size)] = time.Duration(spread(random, 10000)) * time.Microsecond
	}
	if s.kind >= pg.KindAllGather && s.kind != pg.KindSend && random.IntN(3) == 0 {
		for range size {
			s.shares = append(s.shares, spread(random, longest))
		}
	}
	return s
}

// disagree makes s an even collective, and gives one that differs from it in one respect.
func (s *step) disagree(random *rand.Rand) step {
	if s.shares = nil; s.kind == pg.KindSend {
		s.kind = pg.KindAllReduce
	}
	odd := *s
	switch way := random.IntN(6); {
	case way == 0 && s.kind != pg.KindBarrier:
		odd.count = pick(random, s.count+1, 4*s.count+5000)
	case way == 1 && s.kind != pg.KindBarrier:
		odd.typ = pg.Int32 + pg.Float32 - s.typ
	case way <= 3 && slices.Contains([]pg.Kind{pg.KindReduce, pg.KindBroadcast, pg.KindGather, pg.KindScatter}, s.kind):
		odd.root = (s.root + 1 + random.IntN(s.size-1)) % s.size
	case way <= 4 && slices.Contains([]pg.Kind{pg.KindAllReduce, pg.KindReduce, pg.KindReduceScatter}, s.kind):
		odd.op = pg.Product
	default:
		for odd.kind == s.kind {
			odd.kind = pick(random, collectives...)
		}
	}
	return odd
}

func (s *step) share(rank int) int {
	if s.shares == nil {
		return s.count
	}
	return s.shares[rank%s.size]
}

// blocks gives the counts that a rank's buffer is cut into, and their sum.
func (s *step) blocks(rank int) (counts []int, total int) {
	for peer := range s.size {
		if s.kind == pg.KindAllToAll {
			peer += rank // so that two ranks agree on what they trade
		}
		counts = append(counts, s.share(peer))
		total += s.share(peer)
	}
	return counts, total
}

func (s *step) offset(owner, block int) (offset int) {
	counts, _ := s.blocks(owner)
	for _, count := range counts[:block] {
		offset += count
	}
	return offset
}

// value is element i of a rank's input. Sums of such are exact in either type.
func (s *step) value(rank, i int) int32 { return int32((i*7+rank*131+s.number*17)%1021 - 400) }

func (s *step) word(value int32) uint32 {
	if s.typ == pg.Float32 {
		return math.Float32bits(float32(value))
	}
	return uint32(value)
}

func (s *step) values(rank, from, count int) []uint32 {
	words := make([]uint32, count)
	for i := range words {
		words[i] = s.word(s.value(rank, from+i))
	}
	return words
}

func (s *step) reduced(from, count int) []uint32 {
	words := make([]uint32, count)
	for i := range words {
		result := s.value(0, from+i)
		for rank := 1; rank < s.size; rank++ {
			switch value := s.value(rank, from+i); s.op {
			case pg.Min:
				result = min(result, value)
			case pg.Max:
				result = max(result, value)
			default: // a product is only ever the odd one out, and has no result
				result += value
			}
		}
		words[i] = s.word(result)
	}
	return words
}

// data gives a rank's input, and what its output must become.
func (s *step) data(rank int) (in, want []uint32) {
	_, total := s.blocks(rank)
	count, root := s.share(rank), rank == s.root
	switch s.kind {
	case pg.KindBarrier:
		return nil, nil
	case pg.KindSend:
		want = s.values((rank+s.size-1)%s.size, 0, count)
	case pg.KindBroadcast:
		want = s.values(s.root, 0, count)
	case pg.KindAllReduce, pg.KindReduce:
		if root || s.kind == pg.KindAllReduce {
			want = s.reduced(0, count)
		}
	case pg.KindAllGather, pg.KindGather:
		for peer := 0; peer < s.size && (root || s.kind == pg.KindAllGather); peer++ {
			want = append(want, s.values(peer, 0, s.share(peer))...)
		}
	case pg.KindReduceScatter:
		want, count = s.reduced(s.offset(rank, rank), count), total
	case pg.KindScatter:
		want, count = s.values(s.root, s.offset(rank, rank), count), total
	default:
		for peer := range s.size {
			want = append(want, s.values(peer, s.offset(peer, rank), s.share(peer+rank))...)
		}
		count = total
	}
	return s.values(rank, 0, count), want
}

// calls gives a rank's calls on these buffers.
func (s *step) calls(rank int, in, out pg.Buffer, stream pg.Stream) []pg.Call {
	c := pg.Call{Kind: s.kind, Op: s.op, Root: s.root, In: in, Out: out, Stream: stream}
	if s.kind == pg.KindSend {
		receive := c
		c.Peer, receive.Peer, receive.Kind = (rank+1)%s.size, (rank+s.size-1)%s.size, pg.KindRecv
		return []pg.Call{c, receive}
	}
	if s.shares != nil {
		counts, _ := s.blocks(rank)
		if s.kind != pg.KindAllGather && s.kind != pg.KindGather {
			c.InCounts = counts
		}
		if s.kind != pg.KindReduceScatter && s.kind != pg.KindScatter {
			c.OutCounts = counts
		}
	}
	return []pg.Call{c}
}
