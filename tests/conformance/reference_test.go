package conformance

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"

	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/data/reduce"
	"github.com/gompi/gompi/pg"
)

// scenario is one collective. Every rank can work out every rank's input from it.
type scenario struct {
	kind                   pg.Kind
	typ                    pg.Type
	op                     pg.Op
	length, root           int // length is the elements of a block
	uneven, inPlace, async bool
	misalign, pieces       int
	seed                   uint64
	exact                  bool // small whole numbers, whose sum does not depend on its order
}

const scale = 0.75

// count is the length of the block that goes from one rank to another. Some are empty.
func (s scenario) count(from, to int) int {
	switch {
	case !s.uneven:
		return s.length
	case s.kind == pg.KindAllGather || s.kind == pg.KindGather:
		to = 0
	case s.kind != pg.KindAllToAll:
		from = 0
	}
	return s.length * ((from + to + int(s.seed%3)) % 3) / 2
}

func (s scenario) counts(size int, count func(peer int) int) (counts []int, total int) {
	for peer := range size {
		counts, total = append(counts, count(peer)), total+count(peer)
	}
	return counts, total
}

func (s scenario) splitsInput() bool {
	return s.kind == pg.KindReduceScatter || s.kind == pg.KindScatter || s.kind == pg.KindAllToAll
}

func (s scenario) joinsOutput() bool {
	return s.kind == pg.KindAllGather || s.kind == pg.KindGather || s.kind == pg.KindAllToAll
}

// block is what one rank contributes for another.
func (s scenario) block(from, to int) []byte {
	if !s.splitsInput() {
		to = 0
	}
	return randomData(s.typ, s.count(from, to), s.seed, uint64(from<<16|to), s.exact)
}

// randomData is any bits for the narrow types, so that NaNs, infinities and denormals occur.
func randomData(typ pg.Type, count int, seed, stream uint64, exact bool) []byte {
	random, data := rand.NewPCG(seed, stream), make([]byte, count*typ.Size()+8)
	for at := 0; at+8 <= len(data); at += 8 {
		word := random.Uint64()
		switch {
		case exact && typ == pg.Float32:
			word = uint64(math.Float32bits(float32(word%64*4)))<<32 | uint64(math.Float32bits(float32(word>>8%64*4)))
		case word%16 == 0:
		case typ == pg.Float32 || typ == pg.Complex64:
			word = word&0x81ffffff81ffffff | 0x3e0000003e000000
		case typ == pg.Float64 || typ == pg.Complex128:
			word = word&0x803fffffffffffff | 0x3fc0000000000000
		case typ == pg.Bool:
			word &= 0x0301000101000101
		}
		binary.LittleEndian.PutUint64(data[at:], word)
	}
	return data[:len(data)-8]
}

func (s scenario) input(rank, size int) (data []byte) {
	if !s.splitsInput() {
		return s.block(rank, 0)
	}
	for to := range size {
		data = append(data, s.block(rank, to)...)
	}
	return data
}

// contributors is how many of the first ranks a reduction folds for a rank.
func (s scenario) contributors(rank, size int) int {
	switch s.kind {
	case pg.KindScan:
		return rank + 1
	case pg.KindExclusiveScan:
		return rank
	default:
		return size
	}
}

// output is what a rank must end with, where it has an output.
func (s scenario) output(rank, size int) []byte {
	if s.kind == pg.KindBroadcast || s.kind == pg.KindScatter {
		return s.block(s.root, rank)
	}
	blocks := make([][]byte, size)
	for from := range blocks {
		blocks[from] = s.block(from, rank)
	}
	if s.joinsOutput() {
		return slices.Concat(blocks...)
	}
	spec, result := reduce.Spec{Type: dtype.Type(s.typ), Op: dtype.Op(s.op), Scale: scale}, make([]byte, len(blocks[0]))
	if s.op == pg.Avg {
		spec.Divisor = size
	}
	if blocks = blocks[:s.contributors(rank, size)]; len(blocks) > 0 {
		reduce.Levels()[0].Fold(&spec, [][]byte{result}, blocks) // plain Go, in rank order
	}
	return result
}
