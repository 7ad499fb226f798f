package bench

import (
	"slices"
	"strings"
	"testing"

	"github.com/gompi/gompi/pg"
)

func TestSizesReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]Size{
		"0": 0, "8B": 8, "4k": 4096, "4KB": 4096, "1M": 1 << 20, "1MiB": 1 << 20, "1 mib": 1 << 20,
		"1048576": 1 << 20, "1.5G": 3 << 29, "1T": 1 << 40,
	} {
		var got Size
		if err := got.Set(text); err != nil || got != want {
			t.Errorf("%q gave %d, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "M", "-1", "1.5", "1e3", "1X", "1MM", "2T", strings.Repeat("9", 400)} {
		if new(Size).Set(text) == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func TestSteps(t *testing.T) {
	for _, c := range []struct {
		options Options
		want    []int
	}{
		{Options{Min: 0, Max: 5, Factor: 2}, []int{0, 1, 2, 4}},
		{Options{Min: 8, Max: 30, Step: 10}, []int{8, 18, 28}},
		{Options{Min: 8, Max: 1 << 30, Factor: 1 << 62}, []int{8}},
	} {
		if got := c.options.sizes(); !slices.Equal(got, c.want) {
			t.Errorf("%+v gave %v", c.options, got)
		}
	}
}

func TestNarrowFloats(t *testing.T) {
	for _, c := range []struct {
		t    pg.Type
		x    float64
		want uint64
	}{
		{pg.Float16, 1, 0x3c00}, {pg.Float16, 1.0 / 3, 0x3555}, {pg.Float16, 2048, 0x6800},
		{pg.BFloat16, 1.0 / 3, 0x3eab}, {pg.BFloat16, 255.5, 0x4380},
		{pg.Float8E4M3, 1.0 / 512, 0x01}, {pg.Float8E4M3, 13, 0x55}, {pg.Float8E5M2, 7, 0x47},
	} {
		e := elements[slices.IndexFunc(elements, func(e element) bool { return e.t == c.t })]
		if got := e.bits(c.x); got != c.want {
			t.Errorf("%v as %v is %#x, want %#x", c.x, c.t, got, c.want)
		}
	}
}

func TestReductionsStayExact(t *testing.T) {
	variants, _ := (&Options{Test: "all_reduce", Type: "all", Op: "all"}).variants()
	for _, v := range variants {
		for _, ranks := range []int{1, 3, 300} {
			for position := range 100 {
				if x := v.reduced(ranks, position); x > float64(v.element.exact) {
					t.Fatalf("%s %s on %d ranks reaches %v", v.element.name, v.operator.name, ranks, x)
				}
			}
		}
	}
}

func TestWrongElementsAreCounted(t *testing.T) {
	variants, _ := (&Options{Test: "all_reduce", Type: "float", Op: "sum"}).variants()
	d, right := newData(variants[0], 3), piece{offset: 2, count: 2*period + 5, source: 1, position: 7}
	buffer := make([]byte, 4*(right.offset+right.count))
	d.fill(buffer, right)
	for _, other := range []piece{{2, right.count, 2, 7}, {2, right.count, 1, 7 + 1<<16}, {2, right.count, everyone, 7}} {
		if got := d.wrong(buffer, other); got < right.count*99/100 {
			t.Errorf("only %d elements differ from %+v", got, other)
		}
	}
	buffer[8]++
	buffer[len(buffer)-1]++
	if got := d.wrong(buffer, right); got != 2 {
		t.Errorf("2 wrong elements counted as %d", got)
	}
}
