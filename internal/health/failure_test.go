package health

import (
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/tasks"
	"github.com/gompi/gompi/internal/bootstrap/control"
)

type haltableGroup struct{ Group }

func (haltableGroup) Halt(error) {}

func TestABrokenLinkIsReportedOnlyIfNoNewsOfADeathComes(t *testing.T) {
	for name, c := range map[string]struct {
		newsAfter, failsAfter time.Duration
		want                  string
	}{
		"prompt news":          {210 * time.Millisecond, 210 * time.Millisecond, "died"},
		"news on a busy host":  {900 * time.Millisecond, 900 * time.Millisecond, "died"},
		"no news for a minute": {time.Minute, time.Second, "lost its connection"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var m Monitor
				m.Init(Config{Group: haltableGroup{}, Tasks: tasks.New(), Log: slog.New(slog.DiscardHandler)})
				began := time.Now()
				m.Raise(fault.New(fault.ErrPeerLost, "lost its connection"))
				news := &control.Message{Failure: control.NewFailure(fault.New(fault.ErrPeerLost, "died"))}
				defer time.AfterFunc(c.newsAfter, func() { m.receive(&neighbour{}, news) }).Stop()

				<-m.Halted()
				if after := time.Since(began); after != c.failsAfter || !strings.Contains(m.Err().Error(), c.want) {
					t.Errorf("after %v the group failed with %q; want %q after %v", after, m.Err(), c.want, c.failsAfter)
				}
			})
		})
	}
}
