package health

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/observe/record"
)

// flushTime is how long a message to the neighbours may hold up a failure or a close.
const flushTime = 100 * time.Millisecond

// neighbours is the control channels, and what has been learnt through them.
type neighbours struct {
	// mu guards all fields, those of each neighbour too, and orders the sends on the channels.
	mu       sync.Mutex
	byRank   map[int]*neighbour
	watches  []*control.Channel // These go the ways of data links that no neighbour's channel takes.
	ways     []watched          // These are all channels to other hosts, those of the neighbours too.
	suspects []int              // The ranks that this one has itself found cut off.
	lost     []int              // The ranks that are known to be dead, or whose channels were reset.
	loss     error              // What became of the first rank that this one found dead or cut off.
	failure  *control.Message   // It is kept for neighbours that connect after the failure.
	closed   bool
}

// neighbour is a rank with a control channel to this one.
type neighbour struct {
	rank    int
	channel *control.Channel
	closing *record.Rank // Its last record, once it has begun to close.
	closed  bool
	// departed says that the group has been told of its close.
	departed bool
}

func (ns *neighbours) add(n *neighbour, receive func(*control.Message), ended func(error)) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if ns.byRank[n.rank] = n; ns.failure != nil {
		n.channel.Send(ns.failure)
	}
	n.channel.Start(receive, ended)
}

// update runs f under the lock.
func (ns *neighbours) update(f func()) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	f()
}

// tell sends all neighbours a message, and waits briefly for it to leave.
func (ns *neighbours) tell(m *control.Message) {
	var channels []*control.Channel
	ns.update(func() {
		for _, n := range ns.byRank {
			if !ns.closed && n.channel.Send(m) {
				channels = append(channels, n.channel)
			}
		}
	})
	deadline := time.Now().Add(flushTime)
	for _, channel := range channels {
		channel.Flush(deadline)
	}
}

// send sends one neighbour a message, and reports false if it has to be sent again.
func (ns *neighbours) send(rank int, m *control.Message) bool {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	return ns.closed || ns.byRank[rank].channel.Send(m)
}

// announce tells present and future neighbours of the group's failure, and of who is lost.
func (ns *neighbours) announce(failure *control.Failure) {
	m := &control.Message{Failure: failure}
	ns.update(func() { failure.Lost, ns.failure = slices.Clone(ns.lost), m })
	ns.tell(m)
}

// noteLoss reports whether the loss of a rank is news.
func (ns *neighbours) noteLoss(rank int, cause error, cut bool) bool {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	if slices.Contains(ns.lost, rank) {
		return false
	}
	if ns.loss = cmp.Or(ns.loss, cause); cut {
		ns.suspects = append(ns.suspects, rank)
	} else {
		ns.lost = append(ns.lost, rank)
	}
	return true
}

func (ns *neighbours) firstLoss() error {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	return ns.loss
}

// closingRecords gives the last records of the neighbours that have begun to close.
func (ns *neighbours) closingRecords() (records []*record.Rank) {
	ns.mu.Lock()
	defer ns.mu.Unlock()
	for _, n := range ns.byRank {
		if n.closing != nil {
			records = append(records, n.closing)
		}
	}
	return records
}

// close follows the last add. It waits for the channels' readers, which take the lock.
func (ns *neighbours) close() (err error) {
	ns.update(func() { ns.closed = true })
	for _, n := range ns.byRank {
		err = errors.Join(err, n.channel.Close())
	}
	for _, channel := range ns.watches {
		err = errors.Join(err, channel.Close())
	}
	return err
}
