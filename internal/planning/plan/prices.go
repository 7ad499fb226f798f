package plan

// Prices are what a network between hosts tells the cost model of itself. All ranks must have the
// same, so they are never measured at run time.
type Prices struct {
	// Hop is the nanoseconds for which a tile is in flight.
	Hop float64
	// Tile is the nanoseconds that a rank spends to send or to receive one.
	Tile float64
	// Byte is the nanoseconds that a byte takes through a host's interface, in each direction.
	Byte float64
	// FoldedByte is what a byte costs in addition if it is folded, and so passes through the link's memory.
	FoldedByte float64
	// Window is the bytes of a call's buffer that may be in flight at once.
	Window int
}
