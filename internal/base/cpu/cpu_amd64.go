package cpu

import "sync/atomic"

// Pause lends the core to its other hardware thread, which may be the one that is awaited.
func Pause()

// Release32 stores a value after all earlier loads and stores. Later loads may overtake it.
//
//go:noescape
func Release32(word *atomic.Uint32, value uint32)

// Release64 is Release32 for 64 bits.
//
//go:noescape
func Release64(word *atomic.Uint64, value uint64)
