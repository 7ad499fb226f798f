package tcp

import (
	"testing"
	"time"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/linktest"
	"github.com/gompi/gompi/internal/testkit/expect"
	"golang.org/x/sys/unix"
)

func TestOnlyALargeTransferOpensMoreFlows(t *testing.T) {
	sets := linktest.Job{Hosts: []int{0, 1}, Network: Network}.Connect(t)
	from, to := sets[0].Remote(1).(*Link), sets[1].Remote(0).(*Link)
	for _, c := range []struct{ size, total, flows int }{
		{8, 8, 1}, {link.MaxTile, stripedTotal - 1, 1}, {link.MaxTile, stripedTotal, leastFlows}, {8, stripedTotal, 1},
	} {
		payload, sent, deadline := make([]byte, c.size), false, time.Now().Add(time.Minute)
		for complete := false; !complete; {
			sent = sent || from.Send(&link.Header{Total: uint64(c.total)}, payload)
			if to.Head() != nil {
				_, complete = to.Body()
			}
			if time.Now().After(deadline) {
				t.Fatalf("%+v never arrived", c)
			}
		}
		if opened := len(to.transport.streams()); to.in.stripes != c.flows || c.total < stripedTotal && opened != 1 {
			t.Errorf("%+v came over %d flows, of %d that are open", c, to.in.stripes, opened)
		}
		to.Release()
	}

	if err := unix.Shutdown(from.flows[1].Load().descriptor(), unix.SHUT_WR); err != nil {
		t.Fatal(err)
	}
	expect.Within(t, time.Minute, "the flow to end", func() bool { return ended(to.flows[1].Load().descriptor()) })
	var w link.Watch
	if to.Watch(&w, true); w.Sleep() {
		t.Error("a flow that has ended keeps the progress thread from sleeping")
	}
}
