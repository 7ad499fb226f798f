// Package plan describes one rank's part in a collective as pure data.
//
// A call's input and output are cut into blocks. A step folds its sources in order and writes
// the result to all its destinations; send, receive and copy are steps with one source.
// Executors run the steps in order, once per round, and round r handles tile r of every block.
// After round 0 they skip a step whose block has no more bytes.
//
// Tiles between two ranks arrive in the order sent. A step starts when all its sources have
// arrived and all its links have room, and every plan finishes with room for Depth tiles per link.
package plan

// Depth is the number of unread tiles that every link can hold.
const Depth = 2

// Place is where a step reads or writes.
type Place uint8

// The places.
const (
	In      Place = iota // The caller's input is never written.
	Out                  // The caller's output may be read back once it is written.
	Scratch              // The executor's own memory is valid within one round.
	Peer                 // A source is the link from another rank, and a destination the link to one.
)

// Ref is a block of a place, or a peer's rank.
type Ref struct {
	Place Place
	// Partial marks a source that already went through a fold, so that PREMUL_SUM scales each
	// contribution once. Only folds read it: a step with one source that is not Final is a copy.
	Partial bool
	Index   int32
}

// Step folds Src in order and writes the result to every Dst. Dst may be empty (a barrier's
// wait), and holds a peer at most once, as does Src. A destination may also be a source.
type Step struct {
	Src, Dst []Ref
	// Block gives the step its length: that of block Block of the call's table.
	//
	//	barrier                          one empty block
	//	all_reduce, reduce, broadcast    the buffer cut into Plan.Parts near-equal blocks
	//	scan, exclusive_scan             the buffer as one block
	//	all_gather, gather               block i is rank i's contribution; In has one block
	//	reduce_scatter, scatter          block i is rank i's share; Out has one block
	//	all_to_all                       block i goes to rank i; block n+i comes from rank i,
	//	                                 and is block i of Out
	Block int32
	// Run above 1 makes the step cover that many consecutive blocks of each Ref at once. Only
	// plans with OneRound use it, and only when all blocks are equal.
	Run int32
	// Final marks the fold that completes a reduction, where AVG divides.
	Final bool
}

// Plan is one rank's steps. Every field but Steps and Scratch is the same on all ranks.
//
// In and Out may be the same memory, as in the in-place forms: the whole buffer for all_reduce,
// reduce, broadcast and all_to_all with equal blocks, and the rank's own block for the others.
// Ranks other than the root have no Out in reduce and gather, and no In in broadcast and scatter.
type Plan struct {
	Algorithm string
	Steps     []Step
	// Parts is the number of blocks of an all_reduce, reduce or broadcast, and otherwise 1.
	Parts int
	// Scratch is the number of scratch blocks, each as long as the longest block's tile.
	Scratch int
	// Width is the most tiles that any rank stages at once: its scratch blocks, plus Depth for
	// each other host's rank whose tiles it does more with than copy to one block. It bounds the
	// tile size. In a OneRound plan, as many scratch blocks as the call has blocks count as one tile.
	Width int
	// Tile is the most bytes of each block that one round handles.
	Tile int
	// Window is how many rounds may be under way at once. It is 1 on one host, and between hosts
	// enough to keep a line with a long round trip full. A round covers RoundBytes of the call's size.
	Window, RoundBytes int
	// Unrounded plans keep a partial result in the accumulator's precision, so that a fold whose first
	// source is Partial goes on as if it had never stopped. They send every partial result straight
	// to one other host.
	Unrounded bool
	// OneRound plans need the whole message to fit in one tile.
	OneRound bool
}
