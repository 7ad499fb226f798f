package algo

import "github.com/gompi/gompi/internal/plan"

// prices are the model's only constants, in nanoseconds. Each field prices that field of a load.
var prices = load{
	shmHops:   150,
	shmTiles:  40,
	shmBytes:  0.05, // written and then read: 10 GB/s
	tcpHops:   20_000,
	tcpTiles:  2_500,   // sent and then received, which with tcpHops makes 25 µs
	wireBytes: 1.0 / 3, // 3 GB/s
	foldBytes: 0.01,
	copies:    20,
	copyBytes: 0.05,
}

// load counts what lies on a call's critical path.
type load struct {
	shmHops, tcpHops   float64 // waits for a tile in flight
	shmTiles, tcpTiles float64 // tiles that the busiest rank sends or receives
	shmBytes           float64 // bytes that it writes to or reads from slots
	wireBytes          float64 // bytes through the busiest host's interface, in one direction
	foldBytes          float64 // bytes of all the sources that it folds
	copies, copyBytes  float64 // steps within its own memory
}

func (l load) plus(more ...load) load {
	for _, m := range more {
		l = load{
			l.shmHops + m.shmHops, l.tcpHops + m.tcpHops, l.shmTiles + m.shmTiles, l.tcpTiles + m.tcpTiles,
			l.shmBytes + m.shmBytes, l.wireBytes + m.wireBytes, l.foldBytes + m.foldBytes,
			l.copies + m.copies, l.copyBytes + m.copyBytes,
		}
	}
	return l
}

func (l load) times(k int) load { return l }

func (a *Algorithm) nanoseconds(t *Topology, s Shape) float64 {
	l, p := a.load(t, newCall(t, s, a.layout(t, s.Kind))), prices
	return l.shmHops*p.shmHops + l.tcpHops*p.tcpHops + l.shmTiles*p.shmTiles + l.tcpTiles*p.tcpTiles +
		l.shmBytes*p.shmBytes + l.wireBytes*p.wireBytes + l.foldBytes*p.foldBytes + l.copies*p.copies + l.copyBytes*p.copyBytes
}

type call struct {
	Shape
	block  float64
	rounds int
}

func newCall(t *Topology, s Shape, l layout) call {
	n := t.Size()
	if wholeBuffer(s.Kind) || s.Kind == plan.Barrier {
		n = l.parts
	}
	return call{s, float64(s.Bytes / n), 1}
}

func (c call) shm(n int) load      { return load{shmTiles: float64(n), shmBytes: float64(n) * c.block} }
func (c call) tcp(n int) load      { return load{tcpTiles: float64(n)} }
func (c call) wire(n int) load     { return load{wireBytes: float64(n) * c.block} }
func (c call) fold(n int) load     { return load{foldBytes: float64(n) * c.block} }
func (c call) fill(*Topology) load { return load{} }
