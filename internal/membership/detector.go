package membership

import "time"

// An outage can begin up to pingAfter later than the peer was last heard, and its end shows within
// probePeriod. Both fit, with room for a round trip, in the second between the longest outage that is
// survived and the heartbeat.
const (
	pingAfter   = 300 * time.Millisecond
	probePeriod = 100 * time.Millisecond
	// probeAfter is later than a keep-alive, so that a stopped peer's kernel is not sent probes without end.
	probeAfter = 1100 * time.Millisecond
	// leastProbes go unanswered before a verdict, however long this process itself was stopped.
	leastProbes = 4
	// NoticeTime is the part of the heartbeat that is left for telling the other ranks of a cut.
	NoticeTime = 300 * time.Millisecond
	// shortestHeartbeat is the least that leaves time for the probes.
	shortestHeartbeat = 2 * time.Second
)

// Detector decides when a silent peer counts as cut off. Times are from any fixed moment.
//
// A ping on the connection keeps silences short. But TCP sends a lost ping again at ever longer
// intervals, and so would show the end of an outage far too late. A probe is therefore a new
// connection, which the peer's kernel accepts even if the process is stopped.
type Detector struct {
	limit     time.Duration
	heard     time.Duration
	lastCheck time.Duration
	probes    int // Since the peer was last heard, or this process last stopped.
}

// Step is what a Detector asks of its driver.
type Step struct {
	Ping, Probe, Cut bool
	// Next is when to call Check again.
	Next time.Duration
}

// NewDetector watches a peer that has just been heard.
func NewDetector(heartbeat, now time.Duration) *Detector {
	return &Detector{limit: max(heartbeat, shortestHeartbeat) - NoticeTime, heard: now, lastCheck: now}
}

// Heard notes that something came from the peer's host at that time, on any connection.
func (d *Detector) Heard(at time.Duration) {
	if at > d.heard {
		d.heard, d.probes = at, 0
	}
}

// Doubts reports whether the peer has been silent for so long that other connections are worth a look.
func (d *Detector) Doubts(now time.Duration) bool { return now-d.heard >= probeAfter }

// Check says what to do now.
func (d *Detector) Check(now time.Duration) Step {
	if now-d.lastCheck > probeAfter {
		d.probes = 0
	}
	d.lastCheck = now
	switch silence := now - d.heard; {
	case silence < pingAfter:
		return Step{Next: d.heard + pingAfter}
	case silence < probeAfter:
		return Step{Ping: true, Next: min(now+pingAfter, d.heard+probeAfter)}
	case silence >= d.limit && d.probes >= leastProbes:
		return Step{Cut: true}
	case silence < d.limit-time.Second: // A probe's only hurry is to come before the limit.
		d.probes++
		return Step{Probe: true, Next: now + pingAfter}
	}
	d.probes++
	return Step{Probe: true, Next: now + probePeriod}
}
