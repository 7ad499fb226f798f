// Package list has queues from which any member leaves in constant time. The links lie in the
// members themselves, so unlike container/list nothing is allocated for them.
package list

import "iter"

// Node is a member's place in one List.
type Node[T any] struct {
	value      T
	prev, next *Node[T]
}

// Listed reports whether the node is in a list.
func (n *Node[T]) Listed() bool { return n.next != nil }

// List holds values in order of arrival. The zero value is empty.
type List[T any] struct {
	first *Node[T] // The nodes form a ring, so first.prev is the newest.
}

// Push adds value as the newest, by a node that is in no list.
func (l *List[T]) Push(n *Node[T], value T) {
	if n.value = value; l.first == nil {
		l.first, n.prev, n.next = n, n, n
		return
	}
	n.prev, n.next = l.first.prev, l.first
	n.prev.next, n.next.prev = n, n
}

// Remove takes out a node of this list.
func (l *List[T]) Remove(n *Node[T]) {
	if n.next == n {
		l.first = nil
	} else if n.prev.next, n.next.prev = n.next, n.prev; l.first == n {
		l.first = n.next
	}
	*n = Node[T]{}
}

// All yields the values, oldest first. The loop may remove the value that it was given.
func (l *List[T]) All() iter.Seq[T] {
	return func(yield func(T) bool) {
		for n := l.first; n != nil; {
			next := n.next
			if next == l.first {
				next = nil
			}
			if !yield(n.value) {
				return
			}
			n = next
		}
	}
}

// Keyed is a List for each key. The zero value is empty.
type Keyed[T any] struct{ lists map[uint64]List[T] }

// Empty reports whether no key has a value.
func (k *Keyed[T]) Empty() bool { return len(k.lists) == 0 }

// First gives a key's oldest value, or the zero value.
func (k *Keyed[T]) First(key uint64) (value T) {
	if n := k.lists[key].first; n != nil {
		return n.value
	}
	return value
}

// Push adds value as the newest of its key.
func (k *Keyed[T]) Push(key uint64, n *Node[T], value T) {
	if k.lists == nil {
		k.lists = map[uint64]List[T]{}
	}
	l := k.lists[key]
	l.Push(n, value)
	k.lists[key] = l
}

// Remove takes out a node that was pushed with key.
func (k *Keyed[T]) Remove(key uint64, n *Node[T]) {
	if n.next == n {
		*n = Node[T]{}
		delete(k.lists, key)
		return
	}
	l := k.lists[key]
	l.Remove(n)
	k.lists[key] = l
}
