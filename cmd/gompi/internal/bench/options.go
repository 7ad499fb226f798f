// Package bench times gompi's operations, in the manner and the formats of nccl-tests for
// collectives and of the OSU benchmarks for point-to-point traffic.
package bench

import (
	"errors"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/pg"
)

const (
	largestSize = 1 << 40
	mostSizes   = 100_000
)

// Options is a benchmark as the user asked for it.
type Options struct {
	Test string
	// Memory is "H" or "D": none for the host, one for all ranks, or one for each.
	Memory []string
	// Sizes grow by Step if it is set, else by Factor.
	Min, Max, Step Size
	Factor         int
	Iters, Warmup  int
	Type, Op       string // a name, or "all"
	Root           int
	Window         int
	Check          bool
	Blocking       bool // wait for the stream after every call
	Average        int  // as in nccl-tests: 0 is rank 0's time, 1 the mean, 2 the least, 3 the greatest
}

// Validate finds what is wrong with o for a number of ranks, or for any number if that is 0.
func (o *Options) Validate(ranks int) error {
	_, collective := findCollective(o.Test)
	_, pair := findPattern(o.Test)
	switch {
	case !collective && !pair:
		return fault.Argumentf("there is no test %q; choose from %s", o.Test, strings.Join(Tests(), ", "))
	case o.Min > o.Max:
		return fault.Argumentf("the smallest size (-b %v) is above the largest (-e %v)", &o.Min, &o.Max)
	case o.Step == 0 && o.Factor < 2:
		return fault.Argumentf("-f is %d, but must be at least 2; for even steps use -i", o.Factor)
	case o.Step > 0 && (o.Max-o.Min)/o.Step >= mostSizes:
		return fault.Argumentf("-i %v gives more than %d sizes; take larger steps", &o.Step, mostSizes)
	case o.Iters < 1:
		return fault.Argumentf("--iters is %d, but must be at least 1", o.Iters)
	case o.Warmup < 0:
		return fault.Argumentf("-w is %d, but cannot be negative", o.Warmup)
	case o.Window < 1 || o.Window > 1024:
		return fault.Argumentf("--window is %d, but must be from 1 to 1024", o.Window)
	case o.Average < 0 || o.Average > 3:
		return fault.Argumentf("-a is %d, but must be 0 (rank 0), 1 (mean), 2 (least) or 3 (greatest)", o.Average)
	case o.Root < 0 || ranks > 0 && o.Root >= ranks:
		return fault.Argumentf("-r is %d, but the root must be one of the ranks, which count from 0", o.Root)
	case pair && ranks > 0 && ranks != 2:
		return fault.Argumentf("%s runs between 2 ranks, not %d", o.Test, ranks)
	}
	for _, memory := range o.Memory {
		if memory != "H" && memory != "D" {
			return fault.Argumentf("%q is not a kind of memory: use H for the host or D for a device", memory)
		}
	}
	if ranks > 0 && len(o.Memory) > 1 && len(o.Memory) != ranks {
		return fault.Argumentf("%d kinds of memory are given for %d ranks: give one for all, or one for each", len(o.Memory), ranks)
	}
	_, err := o.variants()
	return err
}

func (o *Options) onDevice(rank int) bool {
	return len(o.Memory) > 0 && o.Memory[rank%len(o.Memory)] == "D"
}

func (o *Options) sizes() []int {
	var sizes []int
	for size := int(o.Min); size <= int(o.Max); {
		sizes = append(sizes, size)
		switch {
		case o.Step > 0:
			size += int(o.Step)
		case size > int(o.Max)/o.Factor:
			return sizes
		default:
			size = max(1, size*o.Factor)
		}
	}
	return sizes
}

// An operator has the name that nccl-tests gives it.
type operator struct {
	name string
	op   pg.Op
}

var operators = []operator{
	{"sum", pg.Sum}, {"prod", pg.Product}, {"max", pg.Max}, {"min", pg.Min}, {"avg", pg.Avg}, {"mulsum", pg.PremulSum},
}

// A variant is a type and an operator, which is "none" for a test that only moves data.
type variant struct {
	element  element
	operator operator
}

func (o *Options) variants() ([]variant, error) {
	types, err := choose("-d", o.Type, elements, func(e element) []string { return []string{e.name, e.t.String()} })
	if err != nil {
		return nil, err
	}
	ops, err := choose("-o", o.Op, operators, func(op operator) []string { return []string{op.name, op.op.String()} })
	if err != nil {
		return nil, err
	}
	if c, _ := findCollective(o.Test); !c.reduces {
		ops = []operator{{name: "none"}}
	}
	var variants []variant
	for _, e := range types {
		for _, op := range ops {
			if op.op == 0 || dtype.Op(op.op).Supports(dtype.Type(e.t)) {
				variants = append(variants, variant{e, op})
			}
		}
	}
	if len(variants) == 0 {
		return nil, fault.Argumentf("%s is not defined on %s; choose a floating-point type with -d", o.Op, o.Type)
	}
	return variants, nil
}

func choose[T any](flag, wanted string, all []T, names func(T) []string) ([]T, error) {
	if wanted == "all" {
		return all, nil
	}
	var known []string
	for _, one := range all {
		if slices.ContainsFunc(names(one), func(name string) bool { return strings.EqualFold(name, wanted) }) {
			return []T{one}, nil
		}
		known = append(known, names(one)[0])
	}
	return nil, fault.Argumentf("%s is %q, but must be %s or all", flag, wanted, strings.Join(known, ", "))
}

// Size is a number of bytes, as a flag. Every unit is a power of 1024, as in nccl-tests.
type Size int

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?$`)

// Set reads sizes such as 4k, 1.5M, 1MiB and 1048576.
func (s *Size) Set(text string) error {
	parts := sizeSyntax.FindStringSubmatch(strings.ToLower(strings.TrimSpace(text)))
	if parts == nil {
		return errors.New("write a size as 4k, 1M, 1MiB or 1048576")
	}
	bytes, _ := strconv.ParseFloat(parts[1], 64)
	if parts[2] != "" {
		bytes = math.Ldexp(bytes, 10+10*strings.Index("kmgt", parts[2]))
	}
	switch {
	case bytes > largestSize:
		return errors.New("the largest size is 1T")
	case parts[2] == "" && bytes != math.Trunc(bytes):
		return errors.New("a size is a whole number of bytes")
	}
	*s = Size(bytes)
	return nil
}

func (s *Size) String() string {
	n, unit := int(*s), ""
	for _, next := range "KMGT" {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, string(next)
	}
	return strconv.Itoa(n) + unit
}

// Type names the flag's value in help.
func (*Size) Type() string { return "size" }
