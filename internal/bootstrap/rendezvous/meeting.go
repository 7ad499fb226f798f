package rendezvous

import (
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/proto"
)

// A meeting is the state of one job's start. It does no I/O.
type meeting struct {
	// closeDoor stops new connections. It is called before the last rank to arrive gets a reply,
	// so that a rank's next Init cannot stumble into this meeting.
	closeDoor func()
	full      chan struct{} // closed with the door
	decided   chan struct{} // closed when the job has started or failed

	mu       sync.Mutex
	first    *proto.Hello // what the others are compared with
	expected int          // the greatest size that anyone claimed
	guests   map[uint32]*guest
	entries  map[uint32]*proto.Entry // of the current round
	round    int
	failure  *proto.Failure
}

type guest struct {
	hello   *proto.Hello
	replies chan *reply // has room for all that a guest can get
}

func newMeeting(closeDoor func()) *meeting {
	m := &meeting{
		full: make(chan struct{}), decided: make(chan struct{}),
		guests: map[uint32]*guest{}, entries: map[uint32]*proto.Entry{},
	}
	m.closeDoor = sync.OnceFunc(func() {
		closeDoor()
		close(m.full)
	})
	return m
}

// arrive seats a rank. It reports false for one that gets no part in the meeting, only a failure.
func (m *meeting) arrive(hello *proto.Hello) (*guest, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	g := &guest{hello, make(chan *reply, rounds+1)}
	if m.first == nil {
		m.first = hello
	}
	problem := disagreement(m.first, hello)
	rival, taken := m.guests[hello.GetRank()]
	if problem == "" && taken {
		problem = fmt.Sprintf("two processes claim rank %d (%s and %s): give each its own RANK, and each job its own MASTER_PORT",
			hello.GetRank(), rival.hello.GetOrigin(), hello.GetOrigin())
	}
	if m.failure == nil && m.expected > 0 && len(m.guests) == m.expected {
		// The job is complete without this one, and is not to be disturbed.
		g.replies <- failureReply(&proto.Failure{Class: proto.Failure_CLASS_MISMATCH, Message: problem})
		return g, false
	}

	m.expected = max(m.expected, int(min(hello.GetSize(), config.MaxRanks)))
	if !taken {
		m.guests[hello.GetRank()] = g
	}
	if len(m.guests) >= m.expected {
		m.closeDoor()
	}
	told := m.failure != nil
	if problem != "" {
		m.fail(proto.Failure_CLASS_MISMATCH, problem)
	}
	if told || taken {
		g.replies <- failureReply(m.failure)
	}
	return g, m.failure == nil
}

var (
	onOff   = map[bool]string{true: "on", false: "off"}
	offAuto = map[bool]string{true: "off", false: "auto"}
)

func disagreement(a, b *proto.Hello) string {
	if b.GetRank() >= b.GetSize() || b.GetSize() > config.MaxRanks {
		return fmt.Sprintf("%s claims to be rank %d of %d", b.GetOrigin(), b.GetRank(), b.GetSize())
	}
	if b.GetRank() < a.GetRank() {
		a, b = b, a
	}
	var found []string
	compare := func(what string, x, y any) {
		if x != y {
			found = append(found, fmt.Sprintf("%s is %v on rank %d but %v on rank %d", what, x, a.GetRank(), y, b.GetRank()))
		}
	}
	compare("gompi's protocol version", a.GetProtocol(), b.GetProtocol())
	compare("the number of ranks (WORLD_SIZE)", a.GetSize(), b.GetSize())
	compare("the number of VCIs (GOMPI_VCIS)", a.GetVcis(), b.GetVcis())
	compare("the transport (GOMPI_TRANSPORT)", a.GetTransport(), b.GetTransport())
	compare("the order of reductions (GOMPI_ORDER)", a.GetOrder(), b.GetOrder())
	compare("encryption (GOMPI_ENCRYPT)", onOff[a.GetEncrypt()], onOff[b.GetEncrypt()])
	compare("peer access between GPUs (GOMPI_P2P)", offAuto[a.GetNoPeerAccess()], offAuto[b.GetNoPeerAccess()])
	compare("the slot size (GOMPI_TEST_TUNING)", a.GetSlotBytes(), b.GetSlotBytes())
	compare("the first counter (GOMPI_TEST_TUNING)", a.GetCounterStart(), b.GetCounterStart())
	if found == nil {
		return ""
	}
	return strings.Join(found, ", and ") + "; all ranks must agree"
}

// handIn takes a rank's entry, and ends the round if it is the last.
func (m *meeting) handIn(rank uint32, entry *proto.Entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.over() {
		return
	}
	if m.entries[rank] = entry; len(m.entries) < m.expected {
		return
	}
	round := &proto.Round{Entries: make([]*proto.Entry, m.expected)}
	for rank, entry := range m.entries {
		round.Entries[rank] = entry
	}
	clear(m.entries)
	m.broadcast(&reply{message: &proto.Reply{Kind: &proto.Reply_Round{Round: round}}})
	if m.round++; m.round == rounds {
		close(m.decided)
	}
}

// quit fails the meeting, unless it is over, because a rank gave up or, with a nil q, vanished.
func (m *meeting) quit(rank uint32, q *proto.Quit) {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case m.over():
	case q == nil:
		m.fail(proto.Failure_CLASS_PEER_LOST, fmt.Sprintf("rank %d (%s) was lost during init; see its output",
			rank, m.guests[rank].hello.GetOrigin()))
	case q.GetTimedOut():
		m.fail(proto.Failure_CLASS_TIMEOUT, fmt.Sprintf("rank %d timed out in init %s: %s", rank, q.GetReason(), m.laggards()))
	default:
		m.fail(proto.Failure_CLASS_PEER_LOST, fmt.Sprintf("rank %d gave up during init: %s", rank, q.GetReason()))
	}
}

// lapse fails the meeting if rank 0 has not come.
func (m *meeting) lapse() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.guests[0] == nil {
		m.fail(proto.Failure_CLASS_TIMEOUT, "the ticket lapsed: "+m.laggards())
	}
}

func (m *meeting) over() bool { return m.failure != nil || m.round == rounds }

func (m *meeting) fail(class proto.Failure_Class, message string) {
	if !m.over() {
		m.failure = &proto.Failure{Class: class, Message: message}
		m.broadcast(failureReply(m.failure))
		close(m.decided)
	}
}

func (m *meeting) broadcast(r *reply) {
	for _, g := range m.guests {
		g.replies <- r
	}
}

func (m *meeting) laggards() string {
	if absent := m.ranksWhere(func(rank uint32) bool { return m.guests[rank] == nil }); absent != nil {
		return listRanks(absent) + " never arrived; check that every rank was started, or raise GOMPI_TIMEOUT"
	}
	silent := m.ranksWhere(func(rank uint32) bool { return m.entries[rank] == nil })
	return listRanks(silent) + " arrived and then fell silent"
}

func (m *meeting) ranksWhere(holds func(rank uint32) bool) (ranks []int) {
	for rank := range m.expected {
		if holds(uint32(rank)) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// listRanks words ascending ranks as "rank 3" or "ranks 1, 2, 8-15".
func listRanks(ranks []int) string {
	var parts []string
	for i := 0; i < len(ranks); i++ {
		end := i
		for end+1 < len(ranks) && ranks[end+1] == ranks[end]+1 {
			end++
		}
		part := strconv.Itoa(ranks[i])
		if end-i >= 4 {
			part, i = part+"-"+strconv.Itoa(ranks[end]), end
		}
		parts = append(parts, part)
	}
	if len(ranks) == 1 {
		return "rank " + parts[0]
	}
	return "ranks " + strings.Join(parts, ", ")
}
