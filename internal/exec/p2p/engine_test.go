package p2p

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/buffer"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/link/linktest"
	"github.com/gompi/gompi/internal/planning/plan"
)

// job is one engine for each rank, all driven by the test's goroutine.
type job struct {
	testing.TB
	engines []*Engine
}

func newJob(t *testing.T, hosts ...int) *job {
	const tile = 4096
	j := &job{TB: t}
	for _, links := range (linktest.Job{Hosts: hosts, Network: linktest.Fake(1, 3), SlotBytes: tile}).Connect(t) {
		j.engines = append(j.engines, New(links, tile, func(*Transfer) {}))
	}
	return j
}

func (j *job) post(kind plan.Kind, rank, peer, tag int, data []byte) *Transfer {
	b := buffer.Host(unsafe.Pointer(unsafe.SliceData(data)), len(data), dtype.Uint8)
	c := call.Call{Signature: call.Signature{Kind: kind}, In: b, Out: b, Peer: peer, Tag: tag}
	if err := c.Check(rank, len(j.engines)); err != nil {
		j.Fatal(err)
	}
	t := j.engines[rank].Prepare(&c, 0)
	j.engines[rank].Post(t)
	return t
}

// settle drives all ranks until nothing moves any more, and gives the first error.
func (j *job) settle() error {
	for stalls := 0; stalls < 100; stalls++ {
		for _, e := range j.engines {
			if moved, err := e.Advance(true); err != nil {
				return err
			} else if moved {
				stalls = 0
			}
		}
	}
	return nil
}

func (j *job) mustSettle() {
	j.Helper()
	if err := j.settle(); err != nil {
		j.Fatal(err)
	}
}

func onBothLinks(t *testing.T, check func(*job)) {
	for _, hosts := range [][]int{{0, 0, 0}, {0, 1, 2}} {
		t.Run(fmt.Sprint(hosts), func(t *testing.T) { check(newJob(t, hosts...)) })
	}
}

func TestMessagesOfOneTagArriveInOrder(t *testing.T) {
	onBothLinks(t, func(j *job) {
		const tags, messages = 5, 60
		random := rand.New(rand.NewPCG(1, 2))
		var sent, received [tags][][]byte
		for i := range messages {
			data := bytes.Repeat([]byte{byte(i), 1, 2}, []int{0, 1, 2000, eagerBytes}[random.IntN(4)])
			sent[i%tags] = append(sent[i%tags], data)
			j.post(plan.Send, 0, 1, i%tags, data)
		}
		for _, i := range random.Perm(messages) {
			tag := i % tags
			data := make([]byte, len(sent[tag][len(received[tag])]))
			received[tag] = append(received[tag], data)
			if j.post(plan.Recv, 1, []int{0, call.AnyRank}[random.IntN(2)], tag, data); i%7 == 0 {
				j.mustSettle()
			}
		}
		j.mustSettle()
		for tag := range tags {
			if !slices.EqualFunc(sent[tag], received[tag], bytes.Equal) || j.engines[0].Busy() || j.engines[1].Busy() {
				j.Errorf("the messages with tag %d did not all arrive in order", tag)
			}
		}
	})
}

func TestAMessageGoesToTheOldestReceiveThatTakesIt(t *testing.T) {
	onBothLinks(t, func(j *job) {
		got := make([]byte, 4)
		for i, peer := range []int{2, call.AnyRank, 1, call.AnyRank} {
			j.post(plan.Recv, 0, peer, 9, got[i:i+1])
		}
		for i, sender := range []int{1, 1, 2, 2} {
			j.post(plan.Send, sender, 0, 9, []byte{byte(10 + i)})
			j.mustSettle()
		}
		if want := []byte{12, 10, 11, 13}; !bytes.Equal(got, want) {
			j.Errorf("the receives got %v, want %v", got, want)
		}
	})
}

func TestAWithdrawnReceiveTakesNothing(t *testing.T) {
	onBothLinks(t, func(j *job) {
		got, reason := make([]byte, 2), errors.New("withdrawn")
		first, second := j.post(plan.Recv, 0, 1, 0, got[:1]), j.post(plan.Recv, 0, 1, 0, got[1:])
		j.engines[0].Withdraw(first, reason)
		j.post(plan.Send, 1, 0, 0, []byte{5})
		j.mustSettle()
		j.engines[0].Withdraw(second, reason)
		if !errors.Is(first.Result.Err, reason) || second.Result.Err != nil || !bytes.Equal(got, []byte{0, 5}) {
			j.Errorf("got %v, with the errors %v and %v", got, first.Result.Err, second.Result.Err)
		}
	})
}

func TestAMessageThatDoesNotFitFailsEveryTransfer(t *testing.T) {
	onBothLinks(t, func(j *job) {
		receives := []*Transfer{j.post(plan.Recv, 0, 1, 0, make([]byte, 2)), j.post(plan.Recv, 0, 2, 0, nil)}
		j.post(plan.Send, 1, 0, 0, make([]byte, 3))
		err := j.settle()
		j.engines[0].Fail(err)
		for _, t := range receives {
			if !errors.Is(t.Result.Err, fault.ErrMismatch) {
				j.Errorf("the %v ended with %v", t, t.Result.Err)
			}
		}
	})
}

func TestAReceiveFromAnyRankEndsOnceAllHaveClosed(t *testing.T) {
	onBothLinks(t, func(j *job) {
		receive := j.post(plan.Recv, 0, call.AnyRank, 0, nil)
		for _, e := range j.engines[1:] {
			if j.mustSettle(); receive.Done.Load() {
				j.Fatal("it ended while a rank could still send")
			}
			e.Close()
		}
		if j.mustSettle(); !errors.Is(receive.Result.Err, fault.ErrPeerLost) {
			j.Errorf("it ended with %v", receive.Result.Err)
		}
	})
}

func TestAnInvitedMessageNeedsNoAnswer(t *testing.T) {
	for _, withdrawn := range []bool{false, true} {
		j, data := newJob(t, 0, 1), bytes.Repeat([]byte("0123456"), eagerBytes)
		got := make([]byte, len(data))
		receive := j.post(plan.Recv, 0, 1, 3, got)
		if j.mustSettle(); withdrawn {
			j.engines[0].Withdraw(receive, errors.New("withdrawn"))
		}
		send := j.post(plan.Send, 1, 0, 3, data)
		if waiting := len(j.engines[1].peers[0].waiting); waiting > 0 {
			t.Errorf("%d messages wait for leave to be sent", waiting)
		}
		if j.mustSettle(); withdrawn {
			receive = j.post(plan.Recv, 0, 1, 3, got)
		}
		if j.mustSettle(); !send.Done.Load() || !receive.Done.Load() || !bytes.Equal(got, data) {
			t.Errorf("the message did not arrive; withdrawn is %v", withdrawn)
		}
		second := j.post(plan.Send, 1, 0, 3, data)
		if j.mustSettle(); second.Done.Load() {
			t.Error("one invitation served two messages")
		}
	}
}
