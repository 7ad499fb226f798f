package backend

import (
	"slices"

	"github.com/gompi/gompi/internal/membership"
)

// mostFormer bounds the former families that one keeps open. Each has a listener or two, and a rank
// whose host never comes back would keep it for good.
const mostFormer = 8

// succeed makes f the successor of a group that has grown.
//
// A grown group founds a family on a new node, and the program then closes the old groups. A rank that
// they left out would find nobody when it shrinks, and make a second group. So the new family keeps the
// former ones open, to tell such a rank, for as long as there may be one.
func (f *family) succeed(c *communicator) {
	old := c.family
	old.mu.Lock()
	old.grown = old.numbers(c.members)
	former := append(slices.Clone(old.former), old)
	old.mu.Unlock()

	f.mu.Lock()
	defer f.mu.Unlock()
	for _, each := range slices.Backward(former) {
		if len(f.former) == mostFormer {
			break
		}
		if grown, open := each.keep(); open {
			f.former = slices.Insert(f.former, 0, each)
			f.tasks.Go(func() {
				defer each.release()
				each.agreement.AwaitOthersGone(f.tasks.Context(), grown)
			})
		}
	}
}

// keep holds the family and its node until release, if it is still open, and gives the ranks that have grown.
func (f *family) keep() (grown membership.Set, open bool) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if open = len(f.groups)+f.keepers > 0; open {
		f.keepers++
		f.node.Retain()
	}
	return f.grown, open
}

func (f *family) release() {
	defer f.node.Release()
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.keepers--; len(f.groups)+f.keepers == 0 {
		f.agreement.Close()
	}
}
