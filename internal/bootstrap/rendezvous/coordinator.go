package rendezvous

import (
	"fmt"
	"strconv"
	"strings"
	"sync"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/proto"
)

// A coordinator holds the state of one job's start. It does no I/O.
type coordinator struct {
	// stopAccepting closes the listeners. It is called before the last rank to arrive gets a reply,
	// so that a rank's next Init cannot connect to this rendezvous.
	stopAccepting func()
	full          chan struct{} // It is closed by stopAccepting.
	decided       chan struct{} // It is closed when the job has started or failed.

	mu           sync.Mutex
	first        *proto.Hello // Every other hello is compared with this one.
	expected     int          // This is the greatest size that any rank has claimed.
	participants map[uint32]*participant
	entries      map[uint32]*proto.Entry // These belong to the current round.
	round        int
	failure      *proto.Failure
}

// A participant is a rank that has said hello.
type participant struct {
	hello   *proto.Hello
	replies chan *reply // It has room for all the replies that a rank can get.
}

func newCoordinator(stopAccepting func()) *coordinator {
	c := &coordinator{
		full: make(chan struct{}), decided: make(chan struct{}),
		participants: map[uint32]*participant{}, entries: map[uint32]*proto.Entry{},
	}
	c.stopAccepting = sync.OnceFunc(func() {
		stopAccepting()
		close(c.full)
	})
	return c
}

// register adds a rank. It reports false if the rank takes no part and only gets a failure.
func (c *coordinator) register(hello *proto.Hello) (*participant, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := &participant{hello, make(chan *reply, rounds+1)}
	if c.first == nil {
		c.first = hello
	}
	problem := disagreement(c.first, hello)
	rival, taken := c.participants[hello.GetRank()]
	if problem == "" && taken {
		problem = fmt.Sprintf("two processes claim rank %d (%s and %s): give each its own RANK, and each job its own MASTER_PORT",
			hello.GetRank(), rival.hello.GetOrigin(), hello.GetOrigin())
	}
	if c.failure == nil && c.expected > 0 && len(c.participants) == c.expected {
		// The job is complete without this one, and is not to be disturbed.
		p.replies <- failureReply(&proto.Failure{Class: proto.Failure_CLASS_MISMATCH, Message: problem})
		return p, false
	}

	c.expected = max(c.expected, int(min(hello.GetSize(), config.MaxRanks)))
	if !taken {
		c.participants[hello.GetRank()] = p
	}
	if len(c.participants) >= c.expected {
		c.stopAccepting()
	}
	told := c.failure != nil
	if problem != "" {
		c.fail(proto.Failure_CLASS_MISMATCH, problem)
	}
	if told || taken {
		p.replies <- failureReply(c.failure)
	}
	return p, c.failure == nil
}

// submit takes a rank's entry, and ends the round if it is the last.
func (c *coordinator) submit(rank uint32, entry *proto.Entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.over() {
		return
	}
	if c.entries[rank] = entry; len(c.entries) < c.expected {
		return
	}
	round := &proto.Round{Entries: make([]*proto.Entry, c.expected)}
	for rank, entry := range c.entries {
		round.Entries[rank] = entry
	}
	clear(c.entries)
	c.broadcast(&reply{message: &proto.Reply{Kind: &proto.Reply_Round{Round: round}}})
	if c.round++; c.round == rounds {
		close(c.decided)
	}
}

// quit fails the job's start, unless that is over, because a rank gave up. If q is nil, the rank's
// connection was lost.
func (c *coordinator) quit(rank uint32, q *proto.Quit) {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case c.over():
	case q == nil:
		c.fail(proto.Failure_CLASS_PEER_LOST, fmt.Sprintf("rank %d (%s) was lost during init; see its output",
			rank, c.participants[rank].hello.GetOrigin()))
	case q.GetTimedOut():
		c.fail(proto.Failure_CLASS_TIMEOUT, fmt.Sprintf("rank %d timed out in init %s: %s", rank, q.GetReason(), c.missing(q.GetTimeoutSetting())))
	default:
		c.fail(proto.Failure_CLASS_PEER_LOST, fmt.Sprintf("rank %d gave up during init: %s", rank, q.GetReason()))
	}
}

// exhausted fails the job's start because rank 0 cannot accept the remaining ranks.
func (c *coordinator) exhausted(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.expected == 0 || len(c.participants) < c.expected {
		c.fail(proto.Failure_CLASS_SYSTEM, fmt.Sprintf("rank 0 needs a descriptor for each rank during init, and says: %v", cause))
	}
}

// expire fails the job's start if rank 0 has not arrived.
func (c *coordinator) expire(timeoutSetting string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.participants[0] == nil {
		c.fail(proto.Failure_CLASS_TIMEOUT, "the ticket expired: "+c.missing(timeoutSetting))
	}
}

func (c *coordinator) over() bool { return c.failure != nil || c.round == rounds }

func (c *coordinator) fail(class proto.Failure_Class, message string) {
	if !c.over() {
		c.failure = &proto.Failure{Class: class, Message: message}
		c.broadcast(failureReply(c.failure))
		close(c.decided)
	}
}

func (c *coordinator) broadcast(r *reply) {
	for _, p := range c.participants {
		p.replies <- r
	}
}

// missing names the ranks that the others are waiting for.
func (c *coordinator) missing(timeoutSetting string) string {
	if absent := c.ranksWhere(func(rank uint32) bool { return c.participants[rank] == nil }); absent != nil {
		return listRanks(absent) + " never arrived; check that every rank was started, or raise " + timeoutSetting
	}
	silent := c.ranksWhere(func(rank uint32) bool { return c.entries[rank] == nil })
	return listRanks(silent) + " arrived and then fell silent"
}

func (c *coordinator) ranksWhere(holds func(rank uint32) bool) (ranks []int) {
	for rank := range c.expected {
		if holds(uint32(rank)) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// listRanks writes ascending ranks as "rank 3" or "ranks 1, 2, 8-15".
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
