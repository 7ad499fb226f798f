package pg

import (
	"context"
	"math"
	"time"

	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/planning/plan"
	"github.com/gompi/gompi/work"
)

// Kind is an operation.
type Kind uint8

// The operations. Call says what each needs.
const (
	KindBarrier       = Kind(plan.Barrier)
	KindAllReduce     = Kind(plan.AllReduce)
	KindReduce        = Kind(plan.Reduce)
	KindBroadcast     = Kind(plan.Broadcast)
	KindAllGather     = Kind(plan.AllGather)
	KindReduceScatter = Kind(plan.ReduceScatter)
	KindAllToAll      = Kind(plan.AllToAll)
	KindGather        = Kind(plan.Gather)
	KindScatter       = Kind(plan.Scatter)
	KindSend          = Kind(plan.Send)
	KindRecv          = Kind(plan.Recv)
	KindScan          = Kind(plan.Scan)
	KindExclusiveScan = Kind(plan.ExclusiveScan)
	KindSyncSend      = Kind(plan.SyncSend)
	KindProbe         = Kind(plan.Probe)
	KindMatchedProbe  = Kind(plan.MatchedProbe)
)

func (k Kind) String() string { return plan.Kind(k).String() }

// Op is a reduction operator.
type Op uint8

// The operators.
const (
	Sum       = Op(dtype.Sum)
	Product   = Op(dtype.Product)
	Min       = Op(dtype.Min)
	Max       = Op(dtype.Max)
	Avg       = Op(dtype.Avg)
	PremulSum = Op(dtype.PremulSum) // It multiplies each contribution by Call.Scale first.
	BitAnd    = Op(dtype.BitAnd)
	BitOr     = Op(dtype.BitOr)
	BitXor    = Op(dtype.BitXor)
)

func (op Op) String() string { return dtype.Op(op).String() }

// AnyRank as the Peer of a receive or a probe takes a message from whichever rank sends one.
const AnyRank = call.AnyRank

// AnyTag as the Tag of a receive or a probe takes a sender's oldest message, whatever its tag.
const AnyTag = call.AnyTag

// Stream is a CUstream or cudaStream_t. Zero is the legacy default stream.
type Stream = uintptr

// Work is a call in flight. Its methods are safe for concurrent use:
//
//	Wait(ctx) error      blocks until the call has finished; if ctx ends first, it cancels the call
//	WaitFor(d) bool      blocks for at most about d, and reports whether the call has finished
//	Poll() bool          reports whether the call has finished
//	Done() <-chan        is closed when the call has finished
//	Err() error          is the error of a finished call
//	Order(stream) error  makes a CUDA stream wait for the call, without blocking the host
//	Withdraw() bool      ends a probe or a host receive if no message has matched it
//	Source(), Tag() int  are the sender and the tag of the message of a finished receive or probe
//	Count() int          is the number of elements that a receive got, or of bytes that a probe found
//	Claim() int          is the Tag with which to receive the message of a matched probe
//
// [work.Work] describes each in full.
type Work = work.Work

// Call is any operation in its general form. With n ranks:
//
//	Kind            In                     Out                    in place
//	Barrier         none                   none
//	AllReduce       k                      k                      leave Out unset
//	Reduce          k                      k, on the root         leave Out unset
//	Broadcast       k, on the root         k                      leave Out unset
//	AllGather       k                      n·k                    In is the rank's block of Out
//	Gather          k                      n·k, on the root       In is the root's block of Out
//	ReduceScatter   n·k                    k                      Out is the rank's block of In
//	Scatter         n·k, on the root       k                      Out is the root's block of In
//	AllToAll        n·k                    n·k                    leave Out unset
//	Scan            k                      k                      leave Out unset
//	ExclusiveScan   k                      k                      leave Out unset
//	Send, SyncSend  k                      none
//	Recv            none                   k or more
//	Probe           none                   none
//	MatchedProbe    none                   none
//
// Scan gives rank r the reduction of ranks 0 to r. ExclusiveScan gives it that of the ranks below r,
// and writes nothing on rank 0. SyncSend finishes only once its message has been received. Probe waits
// for a message that no receive has matched, and leaves it. MatchedProbe also sets it aside for the
// receive that names its Claim, so that no other goroutine can take it.
//
// Buffers that only the root needs are ignored elsewhere. Any other overlap is refused.
//
// A call on device buffers runs in the order of Stream. Ranks need not agree on the memory kind.
type Call struct {
	Kind    Kind
	Op      Op
	In, Out Buffer
	// Scale is the factor of PremulSum, the same on all ranks.
	Scale float64
	// Root is the root of Reduce, Broadcast, Gather and Scatter.
	Root int
	// Peer is the other rank of a send, receive or probe. Tag, from 0 to 2^31-1, tells messages apart.
	Peer, Tag int
	// InCounts and OutCounts cut In and Out into uneven blocks, in elements, one for each rank.
	// AllGather and Gather take OutCounts, ReduceScatter and Scatter take InCounts, the same on
	// all ranks. AllToAll takes both or neither.
	InCounts, OutCounts []int
	// Stream is ignored by a group from Reserve, which has its own.
	Stream Stream
	// TypeName says what Uint8 buffers hold, where that is a type which gompi lacks. It is compared
	// between ranks like a Type, so that a different type of the same width is an error.
	TypeName string
}

// Do runs c and returns when it has finished. If all its buffers are on a device, Do returns
// once the call is enqueued on the stream, and a later failure is reported by the next call.
//
// A call cannot be taken back from the peers, so cancelling ctx aborts the group. The exception
// is a receive into host memory that no message has matched.
func (g *Group) Do(ctx context.Context, c Call) error {
	var plain call.Plain
	if c.simplify(&plain) {
		return g.view.DoPlain(ctx, &plain)
	}
	var checked call.Call
	if err := g.prepare(&c, &checked); err != nil {
		return err
	}
	return g.view.Do(ctx, &checked)
}

// Start begins c and returns at once. The call finishes without further help, and its buffers
// belong to gompi until then.
//
// A collective on device buffers holds up later work on its stream, as with Do. A send or a
// receive does not, so that many can be in flight: see Work.Order.
func (g *Group) Start(c Call) (*Work, error) {
	var checked call.Call
	if err := g.prepare(&c, &checked); err != nil {
		return nil, err
	}
	return g.view.Start(&checked)
}

// Try is Do for callers that must get control back, such as an interpreter that polls for
// signals. It returns a nil Work where Do would have returned within about patience, and
// otherwise the call in flight. A probe, or a receive with AnyRank or AnyTag, always gives a Work.
// The exception is a probe with no patience, which only looks: it gives none if no message has come.
func (g *Group) Try(c Call, patience time.Duration) (*Work, error) {
	var plain call.Plain
	if c.simplify(&plain) {
		return g.view.TryPlain(&plain, patience)
	}
	var checked call.Call
	if err := g.prepare(&c, &checked); err != nil {
		return nil, err
	}
	return g.view.Try(&checked, patience)
}

// simplify writes c in the plain form, if it has one.
func (c *Call) simplify(p *call.Plain) bool {
	in, out := &c.In.mem, &c.Out.mem
	var inOK, outOK bool
	p.In, inOK = in.Contiguous()
	p.Out, outOK = out.Contiguous()
	p.Kind, p.Op, p.Scale, p.Rank, p.Tag = plan.Kind(c.Kind), dtype.Op(c.Op), math.Float64bits(c.Scale), c.Root, c.Tag
	if !p.Kind.Collective() {
		p.Rank = c.Peer
	}
	p.InBytes, p.OutBytes = call.Absent, call.Absent
	if out.Present() {
		p.Type, p.OutBytes = out.Type(), out.Bytes()
	}
	if in.Present() {
		p.Type, p.InBytes = in.Type(), in.Bytes()
	}
	return inOK && outOK && p.Kind.Valid() && !p.Kind.Probes() && (!out.Present() || out.Type() == p.Type) &&
		c.In.err == nil && c.Out.err == nil && c.InCounts == nil && c.OutCounts == nil && c.TypeName == ""
}

func (g *Group) prepare(c *Call, out *call.Call) error {
	// A buffer that this rank does not need may be anything. In place, In serves as Out.
	needIn, needOut := plan.Kind(c.Kind).Operation().Needs(g.rank == c.Root)
	if c.In.err != nil && (needIn || !c.Out.mem.Present()) {
		return c.In.err
	}
	if c.Out.err != nil && needOut {
		return c.Out.err
	}
	out.Kind, out.Op, out.Scale = plan.Kind(c.Kind), dtype.Op(c.Op), c.Scale
	out.In, out.Out = c.In.mem, c.Out.mem
	out.Root, out.Peer, out.Tag = c.Root, c.Peer, c.Tag
	out.InCounts, out.OutCounts = c.InCounts, c.OutCounts
	out.Stream, out.TypeName = c.Stream, c.TypeName
	return out.Check(g.rank, g.size)
}
