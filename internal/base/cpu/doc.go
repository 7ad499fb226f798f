// Package cpu has the two things that a sub-microsecond path needs and sync/atomic lacks: a hint
// for spinning, and a store that does not wait for its cache line.
package cpu
