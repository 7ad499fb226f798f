//go:build !amd64

package cpu

import "sync/atomic"

// Pause does nothing here.
func Pause() {}

// Release32 is an atomic store here.
func Release32(word *atomic.Uint32, value uint32) { word.Store(value) }

// Release64 is an atomic store here.
func Release64(word *atomic.Uint64, value uint64) { word.Store(value) }
