package p2p

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/observe/record"
	"github.com/gompi/gompi/internal/planning/plan"
	"github.com/gompi/gompi/work"
)

// reported is how many transfers a record lists.
const reported = 16

// String puts the transfer in words, such as "send of 8 float32 to rank 1 with tag 0".
func (t *Transfer) String() string {
	peer := fmt.Sprintf("to rank %d", t.Peer)
	if t.Peer == call.AnyRank {
		peer = "from any rank"
	} else if t.Kind == plan.Recv {
		peer = fmt.Sprintf("from rank %d", t.Peer)
	}
	return fmt.Sprintf("%v %s with tag %d", &t.Signature, peer, t.Tag)
}

// each visits every unfinished transfer, some more than once.
func (e *Engine) each(visit func(*Transfer)) {
	all := slices.Concat(e.posted.Items(), e.matched.Items(), []*Transfer{e.matching})
	copies := slices.Clone(e.stores.Items())
	for _, p := range e.known {
		all = append(append(all, p.unannounced.Items()...), p.streaming.Items()...)
		copies = append(append(copies, p.loads.Items()...), p.unflushed)
		for _, t := range p.waiting {
			all = append(all, t)
		}
		for _, m := range p.incoming {
			all = append(all, m.receive)
		}
	}
	for _, c := range copies {
		all = append(all, c.transfer)
	}
	for _, t := range all {
		if t != nil && !t.Done.Load() {
			visit(t)
		}
	}
}

// Overdue gives a transfer that has moved nothing while it was awaited for timeout, or nil. It
// keeps time by being called often.
func (e *Engine) Overdue(now time.Time, timeout time.Duration) (overdue *Transfer) {
	if e.Pending == 0 {
		return nil
	}
	e.each(func(t *Transfer) {
		if t.lookedAt.Equal(now) {
			return
		}
		awaited := t.Awaited || t.Work != nil && work.Awaited(t.Work)
		if t.quietSince.IsZero() || t.quietAt != t.moved {
			t.quietSince, t.quietAt, t.waited = now, t.moved, 0
		} else if awaited && t.wasAwaited {
			if t.waited += now.Sub(t.lookedAt); t.waited >= timeout {
				overdue = t
			}
		}
		t.lookedAt, t.wasAwaited = now, awaited
	})
	return overdue
}

// Report lists the transfers that have waited longest.
func (e *Engine) Report(now time.Time) []record.Transfer {
	list, seen := []record.Transfer{}, map[*Transfer]bool{}
	e.each(func(t *Transfer) {
		if !seen[t] {
			seen[t] = true
			list = append(list, record.Transfer{Text: t.String(), Peer: t.Peer, Seconds: now.Sub(cmp.Or(t.quietSince, now)).Seconds()})
		}
	})
	slices.SortStableFunc(list, func(a, b record.Transfer) int { return cmp.Compare(b.Seconds, a.Seconds) })
	return list[:min(len(list), reported)]
}
