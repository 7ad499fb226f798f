package device

import (
	"sync/atomic"
	"unsafe"
)

// The types here are the twins of those in kernels/shared.cuh and kernels/direct.cuh, which
// explain their fields.

// MaxRanks is the largest group whose GPUs read each other's memory directly.
const MaxRanks = 16

const (
	commandRing  = 1024
	copyBlocks   = 16
	blockThreads = 512
	stagingAt    = 36864
)

type command struct {
	to, from   uintptr
	bytes      int
	through, _ uint32
}

type signals struct {
	aborted, released, posted    atomic.Uint32
	_                            [13]uint32
	executed                     [copyBlocks]atomic.Uint32
	done, replayWaits, oddSender atomic.Uint32
	_                            uint32
	oddSent, oddExpected         int
	_                            [8]uint32
	commands                     [commandRing]command
}

// state is the part of State before its commands.
type state struct {
	_                          [640]byte
	barriers, _, through, head uint32
	_                          [3]uint32
	checked, diverted, relayed uint32
}

type copierParams struct {
	signals, state uintptr
	ticket, _      uint32
}

const (
	stepToOut = 1 << iota
	stepToSlot
	stepFolds
)

type stepParams struct {
	bytes, in, out             int
	slots                      uint64
	sources                    uint16
	phase, slot, flags, reader uint8
	_                          [2]uint8
}

type pieceParams struct {
	address uintptr
	end     int
}

const (
	callCaptured = 1 << iota
	callUneven
	callOneGPU
	callLastLaunch
)

const (
	smallCallBytes = 512
	largeCallBytes = 4000
)

type callHead struct {
	area                                                            [MaxRanks]uintptr
	signals, bells                                                  uintptr
	tile                                                            int
	halfBytes, parked                                               uint32
	scale                                                           float64
	key, ticket, rounds, stage                                      uint32
	rank, size, barriersPerRound, dtype, op, flags, steps, inPieces uint8
}

type callParams struct {
	callHead
	tail [(largeCallBytes - unsafe.Sizeof(callHead{})) / 8]uint64
}

// A wrong size fails to compile.
var (
	_ = [1]int{}[unsafe.Sizeof(signals{})-(192+32*commandRing)]
	_ = [1]int{}[unsafe.Sizeof(state{})-680]
	_ = [1]int{}[unsafe.Sizeof(stepParams{})-40]
	_ = [1]int{}[unsafe.Sizeof(callHead{})-192]
)

// reached compares counters that wrap.
func reached(counter, goal uint32) bool { return int32(counter-goal) >= 0 }
