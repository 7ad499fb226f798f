package plan

//go:generate go run ./gen ../../../python/gompi/_table.py

// Kind is an operation. The values are shared with gompi.h and never change.
type Kind uint8

// The operations. Transfers have no plan.
const (
	Barrier Kind = iota + 1
	AllReduce
	Reduce
	Broadcast
	AllGather
	ReduceScatter
	AllToAll
	Gather
	Scatter
	Send
	Recv
	Scan
	ExclusiveScan
	SyncSend
	Probe
	MatchedProbe
)

// Extent is how much of a call's data one of its buffers holds.
type Extent uint8

// The extents.
const (
	None   Extent = iota // The operation has no such buffer.
	Whole                // The buffer holds all the data, which a plan may cut as it likes.
	Blocks               // The buffer holds one block for each rank. Counts may make them uneven.
	Share                // The buffer holds this rank's block of the other buffer.
)

// Operation says what an operation needs.
type Operation struct {
	Name    string
	In, Out Extent
	// InOnRoot and OutOnRoot mark a buffer that only the root has. Such an operation takes a root.
	InOnRoot, OutOnRoot bool
	// Reduces says that the operation takes an operator.
	Reduces bool
	// Transfer says that it involves one peer, and not every rank.
	Transfer bool
}

// operations is the one statement of what each operation needs. The argument checks, the plans, the
// simulator and the benchmarks read it, and the Python package has a generated copy.
var operations = [...]Operation{
	0:             {Name: "unknown operation"},
	Barrier:       {Name: "barrier"},
	AllReduce:     {Name: "all_reduce", In: Whole, Out: Whole, Reduces: true},
	Reduce:        {Name: "reduce", In: Whole, Out: Whole, OutOnRoot: true, Reduces: true},
	Broadcast:     {Name: "broadcast", In: Whole, Out: Whole, InOnRoot: true},
	AllGather:     {Name: "all_gather", In: Share, Out: Blocks},
	ReduceScatter: {Name: "reduce_scatter", In: Blocks, Out: Share, Reduces: true},
	AllToAll:      {Name: "all_to_all", In: Blocks, Out: Blocks},
	Gather:        {Name: "gather", In: Share, Out: Blocks, OutOnRoot: true},
	Scatter:       {Name: "scatter", In: Blocks, Out: Share, InOnRoot: true},
	Send:          {Name: "send", In: Whole, Transfer: true},
	Recv:          {Name: "recv", Out: Whole, Transfer: true},
	Scan:          {Name: "scan", In: Whole, Out: Whole, Reduces: true},
	ExclusiveScan: {Name: "exclusive_scan", In: Whole, Out: Whole, Reduces: true},
	SyncSend:      {Name: "sync_send", In: Whole, Transfer: true},
	Probe:         {Name: "probe", Transfer: true},
	MatchedProbe:  {Name: "matched_probe", Transfer: true},
}

// Valid reports whether k is a known operation.
func (k Kind) Valid() bool { return k > 0 && int(k) < len(operations) }

// Operation gives what k needs, which for an unknown one is nothing. The result must not be changed.
func (k Kind) Operation() *Operation {
	if !k.Valid() {
		k = 0
	}
	return &operations[k]
}

func (k Kind) String() string { return k.Operation().Name }

// Reduces reports whether k takes an operator.
func (k Kind) Reduces() bool { return k.Operation().Reduces }

// Rooted reports whether k takes a root.
func (k Kind) Rooted() bool { return k.Operation().InOnRoot || k.Operation().OutOnRoot }

// Collective reports whether every rank takes part in k.
func (k Kind) Collective() bool { return k.Valid() && !operations[k].Transfer }

// Sends reports whether k is one of the sends.
func (k Kind) Sends() bool { return k == Send || k == SyncSend }

// Probes reports whether k is one of the probes.
func (k Kind) Probes() bool { return k == Probe || k == MatchedProbe }

// Scans reports whether k is one of the scans.
func (k Kind) Scans() bool { return k == Scan || k == ExclusiveScan }

// Contributors is how many ranks, from rank 0 on, a reduction folds into the result of one rank.
// A rank with none has no Out.
func (k Kind) Contributors(rank, size int) int {
	switch k {
	case Scan:
		return rank + 1
	case ExclusiveScan:
		return rank
	}
	return size
}

// WholeBuffer reports whether k is a collective whose blocks are parts of one buffer, and not one
// for each rank.
func (k Kind) WholeBuffer() bool { return k.Operation().In == Whole && k.Operation().Out == Whole }

// Needs says which buffers the operation uses on the root, or on any other rank.
func (o *Operation) Needs(root bool) (in, out bool) {
	return o.In != None && (root || !o.InOnRoot), o.Out != None && (root || !o.OutOnRoot)
}

// InPlace reports whether one buffer can serve as both, so that the caller need not give Out.
func (o *Operation) InPlace() bool { return o.In == o.Out && o.In != None }
