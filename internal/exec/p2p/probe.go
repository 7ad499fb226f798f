package p2p

import (
	"math"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/planning/plan"
)

// claimedMessages holds the messages that matched probes have taken out of matching.
type claimedMessages struct {
	byClaim map[int]*message
	issued  int
}

func (c *claimedMessages) add(m *message) (claim int) {
	if c.byClaim == nil {
		c.byClaim = map[int]*message{}
	}
	for claim == 0 || c.byClaim[claim] != nil {
		claim, c.issued = math.MinInt32+c.issued, (c.issued+1)%call.Claims
	}
	c.byClaim[claim] = m
	return claim
}

func (c *claimedMessages) take(claim int) *message {
	defer delete(c.byClaim, claim)
	return c.byClaim[claim]
}

// CheckClaim refuses a receive whose tag is a claim on no message. Such a one must not be posted.
func (e *Engine) CheckClaim(c *call.Call) error {
	if !call.IsClaim(c.Tag) {
		return nil
	}
	if m := e.claimed.byClaim[c.Tag]; m == nil || c.Peer != m.source && c.Peer != call.AnyRank {
		return fault.Argumentf("%v on rank %d: tag %d is not the claim of a message from that peer that has yet to be received", c.Kind, e.links.Rank, c.Tag)
	}
	return nil
}

// HasMessage reports whether a probe would finish as soon as it is posted.
func (e *Engine) HasMessage(probe *call.Call, vci int) bool {
	return e.early.byKey.First(matchKey(probe.Peer, vci, probe.Tag)) != nil
}

// keep takes in a message that no receive waits for, and answers the probes that do.
func (e *Engine) keep(m *message) {
	if t := e.posted.oldestFor(m); t != nil {
		e.unpost(t)
		e.answer(t, m)
		return
	}
	e.early.add(m)
	for t := e.probes.oldestFor(m); t != nil; t = e.probes.oldestFor(m) {
		e.unpost(t)
		e.answer(t, m)
	}
}

func (e *Engine) answer(probe *Transfer, m *message) {
	probe.Result.Source, probe.Result.Tag, probe.Result.Count = m.source, m.tag, m.total
	if probe.Kind == plan.MatchedProbe {
		probe.Result.Claim = e.claimed.add(m)
	}
	e.finish(probe, nil)
}
