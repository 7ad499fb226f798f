// Package fifo is a queue that allocates nothing once it has grown to its working size.
package fifo

// Queue holds values in order of arrival. The zero value is empty.
type Queue[T any] struct {
	items []T
	head  int
}

// Len is the number of values held.
func (q *Queue[T]) Len() int { return len(q.items) - q.head }

// Items gives the values, oldest first. It is valid until the next change.
func (q *Queue[T]) Items() []T { return q.items[q.head:] }

// First gives the oldest value. The queue must not be empty.
func (q *Queue[T]) First() T { return q.items[q.head] }

// Push adds v as the newest value.
func (q *Queue[T]) Push(v T) {
	if len(q.items) == cap(q.items) && q.head > len(q.items)/2 {
		kept := copy(q.items, q.items[q.head:])
		clear(q.items[kept:])
		q.items, q.head = q.items[:kept], 0
	}
	q.items = append(q.items, v)
}

// Pop removes and gives the oldest value.
func (q *Queue[T]) Pop() T { return q.Remove(0) }

// Remove removes and gives the value at index i of Items. It costs i moves.
func (q *Queue[T]) Remove(i int) T {
	items := q.Items()
	v := items[i]
	if i > 0 {
		copy(items[1:i+1], items[:i])
	}
	var zero T
	items[0] = zero
	if q.head++; q.head == len(q.items) {
		q.items, q.head = q.items[:0], 0
	}
	return v
}
