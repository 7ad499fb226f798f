package backend

import (
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/planning/plan"
	"github.com/gompi/gompi/internal/testkit/expect"
)

// Err shows a failure a moment before halt has reached each lane.
func TestNoCallBeginsOnceErrShowsAFailure(t *testing.T) {
	cfg := config.Default(0, 1)
	node, err := mesh.Join(t.Context(), cfg)
	if err != nil {
		t.Fatal(err)
	}
	v, err := Open(t.Context(), node, cfg)
	if err != nil {
		t.Fatal(err)
	}
	var barrier call.Plain
	barrier.Kind, barrier.InBytes, barrier.OutBytes = plan.Barrier, call.Absent, call.Absent
	for range 2 { // the second takes the express way
		if err := v.DoPlain(t.Context(), &barrier); err != nil {
			t.Fatal(err)
		}
	}
	v.vci.drive.Lock() // The halt stops at the first lane.
	var aborting sync.WaitGroup
	aborting.Go(func() { v.Abort("") })
	expect.Within(t, time.Minute, "the failure to show", func() bool { return v.Err() != nil })
	failure := v.Err()
	if err := v.DoPlain(t.Context(), &barrier); !errors.Is(err, failure) {
		t.Errorf("a barrier gave %v", err)
	}
	if err := v.c.transfers.admit(&call.Call{}); !errors.Is(err, failure) {
		t.Errorf("a transfer gave %v", err)
	}
	v.vci.drive.Unlock()
	aborting.Wait()
	if err := v.Close(); err != nil {
		t.Error(err)
	}
}
