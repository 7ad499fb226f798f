package p2p

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/planning/plan"
)

// lengths has one for an empty message, an eager one in one frame and in several, and one that waits.
var lengths = []int{0, 3, 9000, eagerBytes + 1}

func pattern(length int) []byte { return bytes.Repeat([]byte("0123456"), length)[:length] }

func TestAnyTagTakesTheOldestMessageAndKeepsItsTurn(t *testing.T) {
	onBothLinks(t, func(j *job) {
		got := make([]byte, 4)
		early := j.post(plan.Recv, 0, 1, call.AnyTag, got[:1])
		j.post(plan.Recv, 0, 1, 7, got[1:2])
		for i, tag := range []int{7, 9, 8, 7} {
			j.post(plan.Send, 1, 0, tag, []byte{byte(10 + i)})
		}
		j.mustSettle()
		late := j.post(plan.Recv, 0, call.AnyRank, call.AnyTag, got[2:3])
		j.post(plan.Recv, 0, 1, call.AnyTag, got[3:])
		if j.mustSettle(); !bytes.Equal(got, []byte{10, 13, 11, 12}) || early.Result.Tag != 7 || late.Result.Tag != 9 {
			j.Errorf("the receives got %v, and two of them the tags %d and %d", got, early.Result.Tag, late.Result.Tag)
		}
	})
}

// The model matches as MPI's standard says, by searching lists from their oldest entries.
func TestMatchingAgreesWithAModel(t *testing.T) {
	type sent struct{ source, tag, length int }
	takes := func(r *Transfer, m sent) bool {
		return (r.Peer == call.AnyRank || r.Peer == m.source) && (r.Tag == call.AnyTag || r.Tag == m.tag)
	}
	onBothLinks(t, func(j *job) {
		random, want := rand.New(rand.NewPCG(3, 4)), map[*Transfer]sent{}
		var early []sent
		var posted []*Transfer
		for length := range 500 { // A message is known by its length.
			if random.IntN(5) < 2 {
				m := sent{random.IntN(3), random.IntN(3), length}
				j.post([]plan.Kind{plan.Send, plan.SyncSend}[random.IntN(2)], m.source, 0, m.tag, pattern(length))
				if i := slices.IndexFunc(posted, func(r *Transfer) bool { return r.Kind != plan.Probe && takes(r, m) }); i >= 0 {
					want[posted[i]] = m
				} else {
					early = append(early, m)
				}
			} else {
				kind, tag := []plan.Kind{plan.Recv, plan.Probe, plan.MatchedProbe}[random.IntN(3)], []int{0, 1, 2, call.AnyTag}[random.IntN(4)]
				posted = append(posted, j.post(kind, 0, random.IntN(4)-1, tag, make([]byte, 500)))
			}
			posted = slices.DeleteFunc(posted, func(r *Transfer) bool {
				if i := slices.IndexFunc(early, func(m sent) bool { return takes(r, m) }); i >= 0 {
					if want[r] = early[i]; r.Kind != plan.Probe {
						early = slices.Delete(early, i, i+1)
					}
				}
				_, matched := want[r]
				return matched
			})
			j.mustSettle()
		}
		for r, m := range want {
			if got := (sent{r.Result.Source, r.Result.Tag, r.Result.Count}); !r.Done.Load() || got != m {
				j.Errorf("the %v got %+v, want %+v", r, got, m)
			}
		}
		if len(want) < 200 || slices.ContainsFunc(posted, func(r *Transfer) bool { return r.Done.Load() }) {
			j.Errorf("the model made %d matches, and the engine others", len(want))
		}
	})
}

func TestProbesSeeOnlyWhatNoReceiveTakes(t *testing.T) {
	onBothLinks(t, func(j *job) {
		probes := []*Transfer{j.post(plan.Probe, 0, 1, 4, nil), j.post(plan.Probe, 0, call.AnyRank, call.AnyTag, nil)}
		j.post(plan.Recv, 0, 1, 4, make([]byte, 1))
		j.post(plan.Send, 1, 0, 4, pattern(1))
		j.post(plan.Send, 1, 0, 4, pattern(2))
		j.mustSettle()
		for _, probe := range append(probes, j.post(plan.Probe, 0, 1, call.AnyTag, nil)) {
			if r := probe.Result; !probe.Done.Load() || r.Source != 1 || r.Tag != 4 || r.Count != 2 {
				j.Errorf("the %v ended with %+v", probe, r)
			}
		}
	})
}

func TestOnlyItsClaimGetsAMatchedMessage(t *testing.T) {
	onBothLinks(t, func(j *job) {
		for _, length := range lengths {
			first := j.post(plan.MatchedProbe, 0, 1, 4, nil)
			j.post(plan.Send, 1, 0, 4, pattern(length))
			j.post(plan.Send, 1, 0, 4, pattern(length+1))
			j.mustSettle()
			second, other := j.post(plan.MatchedProbe, 0, 1, 4, nil), j.post(plan.Recv, 0, 1, 4, nil)
			for i, probe := range []*Transfer{second, first} {
				got := make([]byte, probe.Result.Count)
				receive := j.post(plan.Recv, 0, 1, probe.Result.Claim, got)
				if j.mustSettle(); !receive.Done.Load() || !bytes.Equal(got, pattern(length+1-i)) {
					j.Errorf("a message of %d bytes did not reach its claim", length+1-i)
				}
			}
			if !j.engines[0].Withdraw(other, errors.New("withdrawn")) {
				j.Error("another receive took a claimed message")
			}
		}
	})
}

func TestASynchronousSendFinishesAfterItsReceive(t *testing.T) {
	onBothLinks(t, func(j *job) {
		for _, length := range lengths {
			send, got := j.post(plan.SyncSend, 1, 0, 4, pattern(length)), make([]byte, length)
			if j.mustSettle(); send.Done.Load() {
				j.Errorf("a send of %d bytes finished with no receive", length)
			}
			j.post(plan.Recv, 0, 1, 4, got)
			if j.mustSettle(); !send.Done.Load() || !bytes.Equal(got, pattern(length)) || j.engines[1].Busy() {
				j.Errorf("a send of %d bytes did not finish", length)
			}
		}
	})
}

func TestClosingEndsASynchronousSendThatWasClaimed(t *testing.T) {
	onBothLinks(t, func(j *job) {
		j.post(plan.MatchedProbe, 0, 1, 4, nil)
		j.post(plan.SyncSend, 1, 0, 4, pattern(3))
		j.mustSettle()
		j.engines[0].Close()
		if err := j.settle(); !errors.Is(err, fault.ErrPeerLost) {
			j.Errorf("it ended with %v", err)
		}
	})
}

func TestAProbeEndsOnceItsPeerHasClosed(t *testing.T) {
	onBothLinks(t, func(j *job) {
		probe := j.post(plan.Probe, 0, 1, call.AnyTag, nil)
		j.mustSettle()
		j.engines[1].Close()
		if j.mustSettle(); !errors.Is(probe.Result.Err, fault.ErrPeerLost) {
			j.Errorf("it ended with %v", probe.Result.Err)
		}
	})
}
