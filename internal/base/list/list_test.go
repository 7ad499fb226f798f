package list

import (
	"math/rand/v2"
	"slices"
	"testing"
)

type member struct {
	key        uint64
	all, byKey Node[*member]
}

func TestListsFollowASlice(t *testing.T) {
	var all List[*member]
	var byKey Keyed[*member]
	var want []*member
	random := rand.New(rand.NewPCG(3, 4))
	for range 2000 {
		key := random.Uint64N(4)
		if random.IntN(3) > 0 {
			m := &member{key: key}
			all.Push(&m.all, m)
			byKey.Push(key, &m.byKey, m)
			want = append(want, m)
		} else {
			for m := range all.All() {
				if m.key == key || random.IntN(4) == 0 {
					all.Remove(&m.all)
					byKey.Remove(m.key, &m.byKey)
					want = slices.DeleteFunc(want, func(other *member) bool { return other == m })
				}
			}
		}
		if got := slices.Collect(all.All()); !slices.Equal(got, want) || byKey.Empty() != (len(want) == 0) {
			t.Fatalf("the list has %d members, want %d", len(got), len(want))
		}
		var oldest *member
		if i := slices.IndexFunc(want, func(m *member) bool { return m.key == key }); i >= 0 {
			oldest = want[i]
		}
		if byKey.First(key) != oldest {
			t.Fatalf("key %d does not give its oldest member", key)
		}
	}
}
