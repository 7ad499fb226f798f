package device

import (
	"errors"
	"fmt"
	"time"
)

// setupWait is how long a VCI's first call waits for the other ranks' first, to learn where their
// memory is. Calls are staged through the host until it does.
const setupWait = 250 * time.Millisecond

// connect reports whether call number seq can take the direct path. It calls the driver.
func (q *Queue) connect(seq uint64) bool {
	if q.bells != 0 {
		return q.offers() == offerMade
	}
	if !q.waited {
		q.waited = true
		q.awaitOffers(setupWait, seq)
	}
	return q.mapAll() == nil
}

// offers is offerMade if all ranks have made one, and otherwise the worst that any rank says.
func (q *Queue) offers() uint32 {
	all := uint32(offerMade)
	for _, n := range q.neighbours {
		if offer := n.board().offer.Load(); offer == offerWithdrawn {
			return offer
		} else if offer == offerNone {
			all = offer
		}
	}
	return all
}

func (q *Queue) awaitOffers(patience time.Duration, seq uint64) {
	for deadline := time.Now().Add(patience); q.offers() == offerNone && q.Failed() == nil && time.Now().Before(deadline); {
		for _, n := range q.neighbours {
			if n.board().OnHost.Load() >= seq {
				return
			}
		}
		time.Sleep(200 * time.Microsecond)
	}
}

// mapAll maps every rank's area once all have offered theirs, or says why it cannot.
func (q *Queue) mapAll() error {
	switch {
	case q.neighbours == nil:
		return fmt.Errorf("the group spans hosts, uses TCP or has more than %d ranks", MaxRanks)
	case q.refusal != nil:
		return q.refusal
	case q.offers() == offerWithdrawn:
		return errors.New("some rank cannot map the others' GPU memory")
	case q.offers() == offerNone:
		return errors.New("some rank has yet to make a call on CUDA buffers")
	case q.bells != 0:
		return nil
	}
	for rank, n := range q.neighbours {
		m, err := q.gpu.open(n)
		if err != nil {
			return q.withdraw(fmt.Errorf("cannot map rank %d's GPU memory: %w", rank, err))
		}
		q.mappings = append(q.mappings, m)
	}
	bells, err := q.gpu.Register(q.neighbours[0])
	if err != nil {
		return q.withdraw(err)
	}
	q.bells, q.sharing = bells, q.findSharing()
	q.Log.Info("CUDA IPC is ready", "device", q.gpu.Ordinal, "ranks_on_device", q.sharing.here, "take_turns", q.sharing.turns)
	return nil
}

func (q *Queue) withdraw(cause error) error {
	q.refusal = cause
	q.neighbours[q.Rank].board().offer.Store(offerWithdrawn)
	q.Log.Warn("CUDA buffers will go through pinned host memory", "cause", cause)
	return cause
}

func (q *Queue) findSharing() sharing {
	s := sharing{oneGPU: true}
	for i, n := range q.neighbours {
		a := &n.board().card
		if a.uuid == q.gpu.Info.UUID {
			s.here++
		} else {
			s.oneGPU = false
		}
		for _, other := range q.neighbours[:i] {
			if b := &other.board().card; a.uuid == b.uuid {
				s.any = true
				s.turns = s.turns || a.process != b.process && (!a.mps || !b.mps)
			}
		}
	}
	return s
}
