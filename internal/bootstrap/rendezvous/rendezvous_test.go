package rendezvous

import (
	"reflect"
	"strings"
	"testing"

	protobuf "google.golang.org/protobuf/proto"

	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/proto"
)

func hello(rank, size int) *proto.Hello { return newHello(config.Default(rank, size)) }

func nextFailure(g *guest) *proto.Failure {
	for len(g.replies) > 0 {
		if f := (<-g.replies).message.GetFailure(); f != nil {
			return f
		}
	}
	return nil
}

func TestAnotherProtocolIsReportedToLatecomersToo(t *testing.T) {
	open := true
	m := newMeeting(func() { open = false })
	newer := hello(1, 3)
	newer.Protocol = 99
	for _, h := range []*proto.Hello{hello(0, 3), newer, hello(2, 3)} {
		if !open {
			t.Fatalf("the door closed before rank %d", h.GetRank())
		}
		m.arrive(h)
	}
	for rank := range uint32(3) {
		f := nextFailure(m.guests[rank])
		if f.GetClass() != proto.Failure_CLASS_MISMATCH || !strings.Contains(f.GetMessage(), "on rank 0 but 99 on rank 1") {
			t.Errorf("rank %d got %v", rank, f)
		}
	}
	if open {
		t.Error("the door stayed open after the last rank")
	}
}

func TestExtraRankDoesNotDisturbAFullMeeting(t *testing.T) {
	m := newMeeting(func() {})
	m.arrive(hello(0, 2))
	m.arrive(hello(1, 2))
	for _, h := range []*proto.Hello{hello(1, 2), hello(2, 3)} {
		if g, seated := m.arrive(h); seated || nextFailure(g).GetMessage() == "" || m.failure != nil {
			t.Errorf("%v: seated is %v, and the meeting's failure %v", h, seated, m.failure)
		}
	}
}

func TestLargestJob(t *testing.T) {
	m := newMeeting(func() {})
	for rank := range config.MaxRanks {
		m.arrive(hello(rank, config.MaxRanks))
	}
	for range rounds {
		for rank := range uint32(config.MaxRanks) {
			m.handIn(rank, &proto.Entry{Kind: &proto.Entry_Machine{Machine: rank}})
		}
		shared := <-m.guests[0].replies
		for rank, entry := range shared.message.GetRound().GetEntries() {
			if int(entry.GetMachine()) != rank || rank > 0 && <-m.guests[uint32(rank)].replies != shared {
				t.Fatalf("rank %d has entry %v, or a reply of its own", rank, entry)
			}
		}
	}
	if m.quit(7, nil); !m.over() || m.failure != nil {
		t.Errorf("after %d rounds the failure is %v", m.round, m.failure)
	}
}

// Whatever two admitted ranks say of themselves, each is either seated or told why not.
func FuzzHello(f *testing.F) {
	encode := func(h *proto.Hello) []byte {
		encoded, _ := protobuf.Marshal(h)
		return encoded
	}
	f.Add(encode(hello(0, 2)), encode(hello(1, 2)))
	f.Add(encode(hello(0, 0)), encode(hello(1<<30, 1<<30+1)))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		m := newMeeting(func() {})
		for _, encoded := range [][]byte{first, second} {
			var h proto.Hello
			if protobuf.Unmarshal(encoded, &h) != nil {
				continue
			}
			g, seated := m.arrive(&h)
			if seated == (nextFailure(g).GetMessage() != "") || seated && int(h.GetRank()) >= min(m.expected, config.MaxRanks) {
				t.Fatalf("%v: seated is %v", &h, seated)
			}
			if seated {
				m.handIn(h.GetRank(), &proto.Entry{})
			}
		}
	})
}

func FuzzTicket(f *testing.F) {
	f.Add(ticket{}.String())
	f.Add(ticket{id: auth.NamedID("x"), secret: [32]byte{7}, port: 65535, hosts: []string{"node", "fd00::1"}}.String())
	f.Add("gompi1,,,")
	f.Fuzz(func(t *testing.T, text string) {
		parsed, err := parseTicket(text)
		if err != nil {
			return
		}
		if again, err := parseTicket(parsed.String()); err != nil || !reflect.DeepEqual(again, parsed) {
			t.Errorf("%+v came back as %+v, %v", parsed, again, err)
		}
	})
}
