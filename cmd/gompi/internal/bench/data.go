package bench

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"github.com/gompi/gompi/pg"
)

const (
	// period is the number of elements after which test data repeats. It is prime, so no tile or
	// block that lands in the wrong place can look right.
	period = 65521
	// premulScale is the factor of mulsum.
	premulScale = 0.5
	// poison fills a buffer before it is received into. No test value has it in every byte.
	poison = 0xff
)

// An element is a type under the name that nccl-tests gives it.
type element struct {
	name string
	t    pg.Type
	// exact is a bound up to which the type holds every whole number.
	exact int
	// mantissa and bias describe a floating-point type narrower than 32 bits.
	mantissa, bias int
}

var octet = element{name: "uint8", t: pg.Uint8, exact: 254}

var elements = []element{
	{name: "int8", t: pg.Int8, exact: 127},
	octet,
	{name: "int32", t: pg.Int32, exact: 1 << 30},
	{name: "uint32", t: pg.Uint32, exact: 1 << 30},
	{name: "int64", t: pg.Int64, exact: 1 << 50},
	{name: "uint64", t: pg.Uint64, exact: 1 << 50},
	{name: "half", t: pg.Float16, exact: 2048, mantissa: 10, bias: 15},
	{name: "float", t: pg.Float32, exact: 1 << 24},
	{name: "double", t: pg.Float64, exact: 1 << 50},
	{name: "bfloat16", t: pg.BFloat16, exact: 256, mantissa: 7, bias: 127},
	{name: "f8e4m3", t: pg.Float8E4M3, exact: 16, mantissa: 3, bias: 7},
	{name: "f8e5m2", t: pg.Float8E5M2, exact: 8, mantissa: 2, bias: 15},
}

// bits encodes a number from 0 to e.exact. It shares no code with the reductions that it checks.
func (e element) bits(x float64) uint64 {
	switch {
	case e.t == pg.Float64:
		return math.Float64bits(x)
	case e.t == pg.Float32:
		return uint64(math.Float32bits(float32(x)))
	case e.mantissa == 0 || x == 0:
		return uint64(x)
	}
	x = float64(float32(x)) // narrow types are reduced as float32
	exponent := max(math.Ilogb(x), 1-e.bias)
	return uint64(exponent+e.bias-1)<<e.mantissa + uint64(math.RoundToEven(math.Ldexp(x, e.mantissa-exponent)))
}

// contribution is a rank's element at a position. The values look random, but are so small that
// every partial result is exact, whatever the order of the reduction.
func (v variant) contribution(rank, ranks, position int) float64 {
	hash := (uint64(rank)<<32 + uint64(position) + 1) * 0x9e3779b97f4a7c15
	hash = (hash ^ hash>>32) * 0xd6e8feb86659fd93
	below := func(bound int) float64 { return float64((hash ^ hash>>32) % uint64(bound)) }
	turn, exact := (rank+position)%ranks, v.element.exact
	switch v.operator.op {
	case pg.Sum, pg.Avg, pg.PremulSum:
		if turn >= exact {
			return 0
		}
		return below(max(1, exact/ranks) + 1)
	case pg.Product:
		switch turn {
		case 0:
			return 1 + below(exact/4)
		case 1, 2:
			return 1 + below(2)
		}
		return 1
	}
	return below(exact + 1)
}

// reduced is what the operator makes of all ranks' elements at a position.
func (v variant) reduced(ranks, position int) float64 {
	x := v.contribution(0, ranks, position)
	for rank := 1; rank < ranks; rank++ {
		switch y := v.contribution(rank, ranks, position); v.operator.op {
		case pg.Product:
			x *= y
		case pg.Min:
			x = min(x, y)
		case pg.Max:
			x = max(x, y)
		default:
			x += y
		}
	}
	switch v.operator.op {
	case pg.Avg:
		x /= float64(ranks)
	case pg.PremulSum:
		x *= premulScale
	}
	return x
}

// everyone as the source of a piece means the reduction over all ranks.
const everyone = -1

// A piece is count elements of a source's data, from a position on, at an offset in a buffer.
type piece struct{ offset, count, source, position int }

// data makes and checks the contents of buffers for one variant.
type data struct {
	variant
	ranks   int
	periods map[int][]byte // by source
}

func newData(v variant, ranks int) *data { return &data{v, ranks, map[int][]byte{}} }

// cycle is one period of a piece's elements, starting with its first.
func (d *data) cycle(p piece) []byte {
	width := d.element.t.Size()
	one, known := d.periods[p.source]
	if !known {
		for position := range period {
			var x float64
			if p.source == everyone {
				x = d.reduced(d.ranks, position)
			} else {
				x = d.contribution(p.source, d.ranks, position)
			}
			one = binary.LittleEndian.AppendUint64(one, d.element.bits(x))[:len(one)+width]
		}
		d.periods[p.source] = one
	}
	cut := p.position % period * width
	return slices.Concat(one[cut:], one[:cut])
}

func (d *data) fill(buffer []byte, p piece) {
	width, cycle := d.element.t.Size(), d.cycle(p)
	for chunk := range slices.Chunk(buffer[p.offset*width:][:p.count*width], len(cycle)) {
		copy(chunk, cycle)
	}
}

// wrong counts the elements of a piece that are not what they should be.
func (d *data) wrong(buffer []byte, p piece) (count int) {
	width, cycle := d.element.t.Size(), d.cycle(p)
	for chunk := range slices.Chunk(buffer[p.offset*width:][:p.count*width], len(cycle)) {
		if bytes.Equal(chunk, cycle[:len(chunk)]) {
			continue
		}
		for i := 0; i < len(chunk); i += width {
			if !bytes.Equal(chunk[i:i+width], cycle[i:i+width]) {
				count++
			}
		}
	}
	return count
}
