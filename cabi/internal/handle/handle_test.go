package handle

import (
	"sync"
	"testing"
)

func TestAReusedSlotDoesNotAnswerToItsOldHandle(t *testing.T) {
	table := &Table[string]{Kind: 1}
	old := table.Add("old")
	if value, ok := table.Remove(old); !ok || value != "old" {
		t.Fatalf("Remove gave %q, %v", value, ok)
	}
	fresh := table.Add("fresh")
	if fresh%Capacity != old%Capacity {
		t.Fatalf("the slot of %#x was not reused by %#x", old, fresh)
	}
	if _, ok := table.Remove(old); ok {
		t.Error("a stale handle removed its successor")
	}
	if live := table.Live(); len(live) != 1 || live[fresh] != "fresh" {
		t.Errorf("live values are %v", live)
	}
}

func TestEveryBitOfAHandleCounts(t *testing.T) {
	table := &Table[int]{Kind: 1}
	handle := table.Add(7)
	for bit := range 64 {
		if _, ok := table.Get(handle ^ 1<<bit); ok {
			t.Errorf("a handle with bit %d flipped was accepted", bit)
		}
	}
	if _, ok := table.Get(0); ok {
		t.Error("handle 0 was accepted")
	}
}

func TestThreadsSeeOnlyTheirOwnValues(t *testing.T) {
	table := &Table[int]{Kind: 1}
	var threads sync.WaitGroup
	for thread := range 4 {
		threads.Go(func() {
			handles := make([]uint64, 2*pageSize)
			for i := range handles {
				handles[i] = table.Add(thread<<20 | i)
			}
			for i, handle := range handles {
				if value, _ := table.Get(handle); value != thread<<20|i {
					t.Errorf("handle %#x gave %#x", handle, value)
				}
				table.Remove(handle)
			}
		})
	}
	threads.Wait()
	if live := table.Live(); len(live) > 0 {
		t.Errorf("%d handles are left", len(live))
	}
}
