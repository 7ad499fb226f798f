package p2p

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/observe/record"
	"github.com/gompi/gompi/work"
)

// reported is how many transfers a record lists.
const reported = 16

// String puts the transfer in words, such as "send of 8 float32 to rank 1 with tag 0".
func (t *Transfer) String() string {
	peer := fmt.Sprintf("to rank %d", t.Peer)
	if t.Peer == call.AnyRank {
		peer = "from any rank"
	} else if !t.Kind.Sends() {
		peer = fmt.Sprintf("from rank %d", t.Peer)
	}
	tag := fmt.Sprintf("tag %d", t.Tag)
	if t.Tag == call.AnyTag {
		tag = "any tag"
	} else if call.IsClaim(t.Tag) {
		tag = "the claim of a matched probe"
	}
	return fmt.Sprintf("%v %s with %s", &t.Signature, peer, tag)
}

// Overdue gives a transfer that has moved nothing while it was awaited for timeout, or nil. It
// keeps time by being called often.
func (e *Engine) Overdue(now time.Time, timeout time.Duration) (overdue *Transfer) {
	for t := range e.unfinished.All() {
		awaited := t.Awaited || t.Work != nil && work.Awaited(t.Work)
		if t.quietSince.IsZero() || t.quietAt != t.moved {
			t.quietSince, t.quietAt, t.waited = now, t.moved, 0
		} else if awaited && t.wasAwaited {
			if t.waited += now.Sub(t.lookedAt); t.waited >= timeout {
				overdue = t
			}
		}
		t.lookedAt, t.wasAwaited = now, awaited
	}
	return overdue
}

// Report lists the transfers that have waited longest.
func (e *Engine) Report(now time.Time) []record.Transfer {
	quiet := func(t *Transfer) time.Duration { return now.Sub(cmp.Or(t.quietSince, now)) }
	longest := slices.SortedStableFunc(e.unfinished.All(), func(a, b *Transfer) int { return cmp.Compare(quiet(b), quiet(a)) })
	list := []record.Transfer{}
	for _, t := range longest[:min(len(longest), reported)] {
		list = append(list, record.Transfer{Text: t.String(), Peer: t.Peer, Send: t.Kind.Sends(), Seconds: quiet(t).Seconds()})
	}
	return list
}
