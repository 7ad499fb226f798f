package fifo

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestQueueActsLikeASlice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var q Queue[int]
		var model []int
		for next, action := range rapid.SliceOf(rapid.IntRange(-8, 6)).Draw(t, "actions") {
			if action < 0 || len(model) == 0 {
				q.Push(next)
				model = append(model, next)
			} else if i := action % len(model); q.First() != model[0] || q.Remove(i) != model[i] {
				t.Fatalf("wrong value at 0 or %d of %v", i, model)
			} else {
				model = slices.Delete(model, i, i+1)
			}
			if q.Len() != len(model) || !slices.Equal(q.Items(), model) {
				t.Fatalf("holds %v, want %v", q.Items(), model)
			}
		}
	})
}

func TestAQueueThatNeverEmptiesStaysSmall(t *testing.T) {
	var q Queue[*int]
	for i := range 100_000 {
		if q.Push(&i); i >= 10 && *q.Pop() != i-10 {
			t.Fatal("out of order")
		}
	}
	held := slices.DeleteFunc(slices.Clone(q.items[:cap(q.items)]), func(p *int) bool { return p == nil })
	if cap(q.items) > 64 || len(held) != 10 {
		t.Errorf("10 values take room for %d and keep %d reachable", cap(q.items), len(held))
	}
}
