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

func nextFailure(p *participant) *proto.Failure {
	for len(p.replies) > 0 {
		if f := (<-p.replies).message.GetFailure(); f != nil {
			return f
		}
	}
	return nil
}

func TestAnotherProtocolIsReportedToLatecomersToo(t *testing.T) {
	open := true
	c := newCoordinator(func() { open = false })
	newer := hello(1, 3)
	newer.Protocol = 99
	for _, h := range []*proto.Hello{hello(0, 3), newer, hello(2, 3)} {
		if !open {
			t.Fatalf("the listeners closed before rank %d", h.GetRank())
		}
		c.register(h)
	}
	for rank := range uint32(3) {
		f := nextFailure(c.participants[rank])
		if f.GetClass() != proto.Failure_CLASS_MISMATCH || !strings.Contains(f.GetMessage(), "on rank 0 but 99 on rank 1") {
			t.Errorf("rank %d got %v", rank, f)
		}
	}
	if open {
		t.Error("the listeners stayed open after the last rank")
	}
}

func TestExtraRankDoesNotDisturbACompleteJob(t *testing.T) {
	c := newCoordinator(func() {})
	c.register(hello(0, 2))
	c.register(hello(1, 2))
	for _, h := range []*proto.Hello{hello(1, 2), hello(2, 3)} {
		if p, registered := c.register(h); registered || nextFailure(p).GetMessage() == "" || c.failure != nil {
			t.Errorf("%v: registered is %v, and the job's failure %v", h, registered, c.failure)
		}
	}
}

func TestLargestJob(t *testing.T) {
	c := newCoordinator(func() {})
	for rank := range config.MaxRanks {
		c.register(hello(rank, config.MaxRanks))
	}
	for range rounds {
		for rank := range uint32(config.MaxRanks) {
			c.submit(rank, &proto.Entry{Kind: &proto.Entry_Machine{Machine: rank}})
		}
		shared := <-c.participants[0].replies
		for rank, entry := range shared.message.GetRound().GetEntries() {
			if int(entry.GetMachine()) != rank || rank > 0 && <-c.participants[uint32(rank)].replies != shared {
				t.Fatalf("rank %d has entry %v, or a reply of its own", rank, entry)
			}
		}
	}
	if c.quit(7, nil); !c.over() || c.failure != nil {
		t.Errorf("after %d rounds the failure is %v", c.round, c.failure)
	}
}

// Whatever two admitted ranks say of themselves, each is either registered or told why not.
func FuzzHello(f *testing.F) {
	encode := func(h *proto.Hello) []byte {
		encoded, _ := protobuf.Marshal(h)
		return encoded
	}
	f.Add(encode(hello(0, 2)), encode(hello(1, 2)))
	f.Add(encode(hello(0, 0)), encode(hello(1<<30, 1<<30+1)))
	f.Fuzz(func(t *testing.T, first, second []byte) {
		c := newCoordinator(func() {})
		for _, encoded := range [][]byte{first, second} {
			var h proto.Hello
			if protobuf.Unmarshal(encoded, &h) != nil {
				continue
			}
			p, registered := c.register(&h)
			if registered == (nextFailure(p).GetMessage() != "") || registered && int(h.GetRank()) >= min(c.expected, config.MaxRanks) {
				t.Fatalf("%v: registered is %v", &h, registered)
			}
			if registered {
				c.submit(h.GetRank(), &proto.Entry{})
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
