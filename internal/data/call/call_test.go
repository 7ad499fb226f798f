package call

import (
	"errors"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/planning/plan"
)

// All calls here are rank 1's, of 3.
const rank, size = 1, 3

// at is count floats from element start of some memory. Check only looks at addresses.
func at(start, count int) buffer.Buffer {
	return buffer.Device(uintptr(4096+4*start), count, dtype.Float32)
}

func join(parts ...buffer.Buffer) buffer.Buffer { return buffer.Join(parts) }

var none buffer.Buffer

func of(kind plan.Kind, in, out buffer.Buffer, changes ...func(*Call)) Call {
	c := Call{Signature: Signature{Kind: kind, Op: dtype.Sum}, In: in, Out: out}
	for _, change := range changes {
		change(&c)
	}
	return c
}

func root(rank int) func(*Call)      { return func(c *Call) { c.Root = rank } }
func op(op dtype.Op) func(*Call)     { return func(c *Call) { c.Op = op } }
func scale(by float64) func(*Call)   { return func(c *Call) { c.Op, c.Scale = dtype.PremulSum, by } }
func to(peer, tag int) func(*Call)   { return func(c *Call) { c.Peer, c.Tag = peer, tag } }
func ins(counts ...int) func(*Call)  { return func(c *Call) { c.InCounts = counts } }
func outs(counts ...int) func(*Call) { return func(c *Call) { c.OutCounts = counts } }

func TestWrongArguments(t *testing.T) {
	for want, c := range map[string]Call{
		"no operation number 0":                    of(0, none, none),
		"root -1 is not among the ranks 0 to 2":    of(plan.Broadcast, at(0, 4), none, root(-1)),
		"root 3":                                   of(plan.Gather, at(0, 4), none, root(3)),
		"input buffer is missing":                  of(plan.AllReduce, none, at(0, 4)),
		"output buffer is missing":                 of(plan.Gather, at(0, 4), none, root(rank)),
		"input is float32 but the output is int32": of(plan.AllReduce, at(0, 4), buffer.Device(64, 4, dtype.Int32)),
		"unknown":                                            of(plan.Reduce, at(0, 4), none, op(99)),
		"BXOR is not defined on float32":                     of(plan.AllReduce, at(0, 4), none, op(dtype.BitXor)),
		"MAX is not defined on complex64":                    of(plan.AllReduce, buffer.Device(64, 4, dtype.Complex64), none, op(dtype.Max)),
		"has 4 elements but the output has 5":                of(plan.AllReduce, at(0, 4), at(10, 5)),
		"11 elements, but 3 ranks with 4 each make":          of(plan.AllGather, at(0, 4), at(10, 11)),
		"input has 13 elements, but 3 ranks":                 of(plan.ReduceScatter, at(0, 13), at(20, 4)),
		"not the same 3 equal blocks":                        of(plan.AllToAll, at(0, 7), none),
		"input cannot be cut":                                of(plan.AllGather, at(0, 1), at(10, 3), ins(1, 1, 1)),
		"output cannot be cut":                               of(plan.AllReduce, at(0, 3), none, outs(1, 1, 1)),
		"output has 2 counts for 3 ranks":                    of(plan.AllGather, at(0, 2), at(10, 3), outs(1, 2)),
		"input has 0 counts":                                 of(plan.AllToAll, at(0, 3), at(10, 3), outs(1, 1, 1)),
		"count for rank 2 is -1":                             of(plan.Scatter, none, at(0, 2), ins(1, 2, -1)),
		"has 7 elements, but its counts [1 2 3] add up to 6": of(plan.AllGather, at(0, 2), at(10, 7), outs(1, 2, 3)),
		"counts [1 2 3] give this rank 2":                    of(plan.ReduceScatter, at(0, 6), at(10, 3), ins(1, 2, 3)),
		"sends itself 2 elements but expects 1":              of(plan.AllToAll, at(0, 4), at(10, 4), ins(1, 2, 1), outs(1, 1, 2)),
		"overlap, and not":                                   of(plan.AllReduce, at(0, 4), at(3, 4)),
		"not as the in-place form":                           of(plan.AllGather, at(0, 4), at(0, 12)),
		"the output overlap, and":                            of(plan.ReduceScatter, at(0, 6), at(2, 2), ins(1, 2, 3)),
		"input and the output overlap":                       of(plan.AllReduce, join(at(0, 2), at(8, 2)), join(at(8, 2), at(0, 2))),
		"cut differently":                                    of(plan.AllToAll, at(0, 4), none, ins(2, 1, 1), outs(1, 1, 2)),
		"two parts of the output overlap":                    of(plan.AllGather, at(20, 2), join(at(0, 3), at(2, 3))),
		"is for a call that only moves uint8":                of(plan.Broadcast, at(0, 4), none, func(c *Call) { c.TypeName = "S4" }),
		"peer -1":                                            of(plan.Send, at(0, 4), none, to(AnyRank, 0)),
		"peer 3":                                             of(plan.Recv, none, at(0, 4), to(3, 0)),
		"tag 2147483648":                                     of(plan.Send, at(0, 4), none, to(0, 1<<31)),
	} {
		if err := c.Check(rank, size); !errors.Is(err, fault.ErrArgument) || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "on rank 1") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRightCallsInWords(t *testing.T) {
	chains := map[uint64]string{}
	for want, c := range map[string]Call{
		"barrier":                                              of(plan.Barrier, at(0, 4), none, root(7)),
		"all_reduce of 4 float32 with SUM":                     of(plan.AllReduce, at(0, 4), none, root(7)),
		"all_reduce of 0 float32 with SUM":                     of(plan.AllReduce, at(0, 0), none),
		"all_reduce of 4 int32 with SUM":                       of(plan.AllReduce, buffer.Device(64, 4, dtype.Int32), none),
		"all_reduce of 4 float32 with MIN":                     of(plan.AllReduce, join(at(0, 2), at(8, 2)), none, op(dtype.Min)),
		"all_reduce of 4 float32 with PREMUL_SUM by 2":         of(plan.AllReduce, at(0, 4), at(4, 4), scale(2)),
		"all_reduce of 4 float32 with PREMUL_SUM by 3":         of(plan.AllReduce, at(0, 4), at(4, 4), scale(3)),
		"reduce of 4 float32 with SUM at root 0":               of(plan.Reduce, at(0, 4), at(1, 9)),
		"reduce of 4 float32 with SUM at root 1":               of(plan.Reduce, at(0, 4), none, root(1)),
		"broadcast of 4 float32 at root 2":                     of(plan.Broadcast, none, at(0, 4), root(2), op(99)),
		"all_gather of 12 float32 in all":                      of(plan.AllGather, at(4, 4), at(0, 12)),
		"all_gather of 6 float32 in all":                       of(plan.AllGather, join(at(20, 1), at(20, 1)), at(0, 6), outs(2, 2, 2)),
		"all_gather of 6 float32 in all, in blocks of [1 2 3]": of(plan.AllGather, at(1, 2), at(0, 6), outs(1, 2, 3)),
		"all_gather of 6 float32 in all, in blocks of [3 2 1]": of(plan.AllGather, at(3, 2), at(0, 6), outs(3, 2, 1)),
		"reduce_scatter of 12 float32 in all with SUM":         of(plan.ReduceScatter, at(0, 12), at(4, 4)),
		"scatter of 12 float32 in all at root 0":               of(plan.Scatter, none, at(0, 4)),
		"all_to_all of float32 with splits":                    of(plan.AllToAll, at(0, 3), at(3, 5), ins(3, 0, 0), outs(1, 0, 4)),
		"recv of 4 float32":                                    of(plan.Recv, none, at(0, 4), to(AnyRank, 1<<31-1)),
	} {
		if err := c.Check(rank, size); err != nil || c.String() != want {
			t.Errorf("got %q and %v, want %q", c.String(), err, want)
		}
		for _, before := range []uint64{0, 0x6c62272e07bb0142} {
			if other, taken := chains[c.Extend(before)]; taken {
				t.Errorf("%q hashes like %q", want, other)
			}
			chains[c.Extend(before)] = want
		}
	}
}

func TestLayoutCoversTheBufferOnce(t *testing.T) {
	for count := range 200 {
		c := of(plan.AllReduce, at(0, count), none)
		if err := c.Check(rank, size); err != nil {
			t.Fatal(err)
		}
		var l Layout
		l.Set(&c, size, size)
		for block := range size {
			if start, length := l.In.Offset(block), l.In.Length(block, 1); length < 0 || length > l.Longest || length > 0 && start%partAlign != 0 {
				t.Fatalf("block %d of %d elements is %d bytes at %d", block, count, length, start)
			}
		}
		if rounds := l.Rounds(64); l.In.Length(0, size) != 4*count || rounds < 1 || 64*rounds < l.Longest {
			t.Fatalf("%d elements are %d bytes in %d rounds", count, l.In.Length(0, size), rounds)
		}
	}
}

func TestLayoutOfSplits(t *testing.T) {
	c := of(plan.AllToAll, at(0, 3), at(3, 5), ins(3, 0, 0), outs(1, 0, 4))
	if err := c.Check(rank, size); err != nil {
		t.Fatal(err)
	}
	var l Layout
	l.Set(&c, size, 1)
	var step plan.Step
	for _, want := range []int{12, 0, 0, 4, 0, 16} {
		if got := l.Length(&step); got != want {
			t.Errorf("block %d has %d bytes, want %d", step.Block, got, want)
		}
		step.Block++
	}
}
