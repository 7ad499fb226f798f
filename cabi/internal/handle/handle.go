// Package handle gives out numbers that stand for Go values in C.
//
// A handle is a kind (7 bits), a generation (32) and a slot (24). A slot is reused under a new
// generation, so a stale handle finds nothing rather than another caller's value.
package handle

import (
	"sync"
	"sync/atomic"
)

const (
	slotBits  = 24
	kindShift = 56
	pageSize  = 1 << 12

	// Capacity is how many handles of one kind can be live at once.
	Capacity = 1 << slotBits
)

type entry[T any] struct {
	handle uint64
	value  T
}

type page[T any] [pageSize]atomic.Pointer[entry[T]]

// Table holds the values of one kind. Get takes no lock.
type Table[T any] struct {
	// Kind, from 1 to 127, is the top byte of every handle in the table.
	Kind uint8

	pages      [Capacity / pageSize]atomic.Pointer[page[T]]
	mu         sync.Mutex
	generation uint32
	used       uint32 // The number of slots that have ever been given out.
	free       []uint32
}

// Add gives a handle for value, or 0 if the table is full.
func (t *Table[T]) Add(value T) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	slot := t.used
	switch last := len(t.free) - 1; {
	case last >= 0:
		slot, t.free = t.free[last], t.free[:last]
	case slot == Capacity:
		return 0
	default:
		if slot%pageSize == 0 {
			t.pages[slot/pageSize].Store(new(page[T]))
		}
		t.used++
	}
	t.generation++
	handle := uint64(t.Kind)<<kindShift | uint64(t.generation)<<slotBits | uint64(slot)
	t.cell(handle).Store(&entry[T]{handle, value})
	return handle
}

// Get finds the value of a live handle.
func (t *Table[T]) Get(handle uint64) (value T, ok bool) {
	if cell := t.cell(handle); cell != nil {
		if e := cell.Load(); e != nil && e.handle == handle {
			return e.value, true
		}
	}
	return value, false
}

// Remove makes a handle stale and gives its value. Of several callers only one succeeds.
func (t *Table[T]) Remove(handle uint64) (value T, ok bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if value, ok = t.Get(handle); ok {
		t.cell(handle).Store(nil)
		t.free = append(t.free, uint32(handle%Capacity))
	}
	return value, ok
}

// Live gives every value by its handle.
func (t *Table[T]) Live() map[uint64]T {
	t.mu.Lock()
	defer t.mu.Unlock()
	live := map[uint64]T{}
	for slot := range uint64(t.used) {
		if e := t.cell(slot).Load(); e != nil {
			live[e.handle] = e.value
		}
	}
	return live
}

// Owns reports whether a handle, live or not, is of this table's kind.
func (t *Table[T]) Owns(handle uint64) bool { return handle>>kindShift == uint64(t.Kind) }

func (t *Table[T]) cell(handle uint64) *atomic.Pointer[entry[T]] {
	slot := handle % Capacity
	if p := t.pages[slot/pageSize].Load(); p != nil {
		return &p[slot%pageSize]
	}
	return nil
}
