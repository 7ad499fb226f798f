package membership

import (
	"math/rand/v2"
	"testing"
	"time"
)

// outage runs a Detector until the line has been back for a while, and gives the time of its verdict, or 0.
// The connection itself never recovers, as when TCP has backed off. The process is stopped for
// pause when the outage begins.
func outage(heartbeat, begin, length, roundTrip, pause time.Duration) time.Duration {
	d := NewDetector(heartbeat, 0)
	var answers []time.Duration
	for now := time.Duration(0); now < begin+length+pause+2*heartbeat; {
		for ; len(answers) > 0 && answers[0] <= now; answers = answers[1:] {
			d.Heard(answers[0])
		}
		step := d.Check(now)
		if step.Cut {
			return now
		}
		if step.Ping && now+roundTrip < begin || step.Probe && (now+roundTrip < begin || now >= begin+length) {
			answers = append(answers, now+roundTrip)
		}
		if now = step.Next; now >= begin {
			now, pause = now+pause, 0
		}
	}
	return 0
}

func TestDetector(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
	for range 2000 {
		heartbeat, begin, roundTrip := 2*time.Second+upTo(1<<random.IntN(9)*time.Second), time.Second+upTo(time.Second), upTo(50*time.Millisecond)
		if at := outage(heartbeat, begin, heartbeat-time.Second, roundTrip, 0); at != 0 {
			t.Fatalf("broken promise: with a heartbeat of %v, an outage of a second less from %v is a cut at %v", heartbeat, begin, at)
		}
		if at := outage(heartbeat, begin, time.Hour, roundTrip, 0); at == 0 || at > begin+heartbeat-NoticeTime+probePeriod {
			t.Fatalf("broken promise: with a heartbeat of %v, a cut at %v is found at %v", heartbeat, begin, at)
		}
		if at := outage(heartbeat, begin, time.Second, roundTrip, 2*heartbeat); at != 0 {
			t.Fatalf("broken promise: with a heartbeat of %v, this process's own stop is a cut at %v", heartbeat, at)
		}
	}
}
