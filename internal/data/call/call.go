// Package call is one operation's arguments: their checks, the part that all ranks must agree
// on, and the way its buffers are cut into blocks.
package call

import (
	"math"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/planning/plan"
)

// AnyRank is the peer of a receive that takes any sender.
const AnyRank = -1

// AnyTag is the tag of a receive that takes any. It is not -1, which has always been refused.
const AnyTag = -2

// Claims is how many of the lowest 32-bit numbers are claims: tags that stand for the message of a
// matched probe.
const Claims = 1 << 30

// IsClaim reports whether a tag is one of those.
func IsClaim(tag int) bool { return tag >= math.MinInt32 && tag < math.MinInt32+Claims }

// Call is one rank's arguments. After Check, an in-place call has both In and Out, buffers that
// this rank does not need are unset, and counts that are all equal are gone.
type Call struct {
	Signature
	In, Out             buffer.Buffer
	Peer, Tag           int
	InCounts, OutCounts []int
	Stream              uintptr
}

// Check validates and completes c for one rank of a group. Its errors are fault.ErrArgument.
func (c *Call) Check(rank, size int) error {
	if err := c.check(rank, size); err != nil {
		return fault.Argumentf("%v on rank %d: %w", c.Kind, rank, err)
	}
	c.seal()
	return nil
}

// OnDevice reports whether any data of the call is in device memory.
func (c *Call) OnDevice() bool { return onDevice(&c.In) || onDevice(&c.Out) }

// OnHost reports whether any data of the call is in host memory.
func (c *Call) OnHost() bool { return onHost(&c.In) || onHost(&c.Out) }

func onDevice(b *buffer.Buffer) bool { return b.Bytes() > 0 && b.OnDevice() }
func onHost(b *buffer.Buffer) bool   { return b.Bytes() > 0 && !b.OnDevice() }

// Inquires reports whether the call leaves open something that its caller then learns from its work.
func (c *Call) Inquires() bool {
	return c.Kind == plan.Recv && (c.Peer == AnyRank || c.Tag == AnyTag) || c.Kind.Probes()
}

// Bytes is the length of the larger buffer.
func (c *Call) Bytes() int { return max(c.In.Bytes(), c.Out.Bytes()) }

func (c *Call) check(rank, size int) error {
	if !c.Kind.Valid() {
		return errorf("there is no operation number %d", uint8(c.Kind))
	}
	if !c.Kind.Rooted() {
		c.Root = 0
	} else if c.Root < 0 || c.Root >= size {
		return errorf("root %d is not among the ranks 0 to %d", c.Root, size-1)
	}
	if err := c.settleBuffers(rank == c.Root); err != nil {
		return err
	}
	if err := c.checkOperator(); err != nil {
		return err
	}
	if c.TypeName != "" && (c.Type != dtype.Uint8 || c.Kind.Reduces()) {
		return errorf("the type name %q is for a call that only moves uint8 elements", c.TypeName)
	}
	if !c.Kind.Collective() {
		return c.checkTransfer(size)
	}
	if err := c.checkLengths(rank, size); err != nil {
		return err
	}
	err := c.checkOverlap(rank)
	if c.Kind.Contributors(rank, size) == 0 {
		c.Out = buffer.Buffer{}
	}
	return err
}

// settleBuffers fills in the in-place forms and drops what this rank has no use for.
func (c *Call) settleBuffers(root bool) error {
	o := c.Kind.Operation()
	needIn, needOut := o.Needs(root)
	if o.InPlace() && o.InOnRoot && !c.In.Present() {
		c.In = c.Out
	}
	if !c.Out.Present() && o.InPlace() {
		c.Out = c.In
	}
	if !needIn {
		c.In = buffer.Buffer{}
	} else if c.Type = c.In.Type(); !c.In.Present() {
		return errorf("the input buffer is missing")
	}
	if !needOut {
		c.Out = buffer.Buffer{}
	} else if c.Type = c.Out.Type(); !c.Out.Present() {
		return errorf("the output buffer is missing")
	}
	if needIn && needOut && c.In.Type() != c.Out.Type() {
		return errorf("the input is %v but the output is %v", c.In.Type(), c.Out.Type())
	}
	return nil
}

func (c *Call) checkOperator() error {
	switch {
	case !c.Kind.Reduces():
		c.Op = 0
	case !c.Op.Valid():
		return errorf("unknown %v", c.Op)
	case !c.Op.Supports(c.Type):
		return errorf("%v is not defined on %v", c.Op, c.Type)
	case c.Op == dtype.Avg && c.Kind.Scans():
		return errorf("%v is not defined for a scan", c.Op)
	}
	if c.Op != dtype.PremulSum {
		c.Scale = 0
	}
	return nil
}

func (c *Call) checkTransfer(size int) error {
	if (c.Peer < 0 || c.Peer >= size) && (c.Kind.Sends() || c.Peer != AnyRank) {
		return errorf("peer %d is not among the ranks 0 to %d", c.Peer, size-1)
	}
	special := c.Tag == AnyTag && !c.Kind.Sends() || IsClaim(c.Tag) && c.Kind == plan.Recv
	if (c.Tag < 0 || c.Tag > math.MaxInt32) && !special {
		return errorf("tag %d is not between 0 and %d", c.Tag, math.MaxInt32)
	}
	c.Count = c.In.Len() + c.Out.Len()
	return nil
}
