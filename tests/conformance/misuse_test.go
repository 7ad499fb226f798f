package conformance

import (
	"errors"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

func TestReadOnlyMemoryIsAnErrorAndNotACrash(t *testing.T) {
	for _, kind := range []pg.Kind{pg.KindAllReduce, pg.KindRecv} {
		t.Run(kind.String(), func(t *testing.T) {
			testjob.Job{Ranks: 1}.Processes(t, func(t *testing.T, g *pg.Group) {
				mem, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
				must(t, err)
				must(t, pg.Send(t.Context(), g, make([]byte, 100), 0, 0))
				err = g.Do(t.Context(), pg.Call{Kind: kind, In: pg.Slice(mem), Out: pg.Slice(mem), Op: pg.Sum})
				if !errors.Is(err, pg.ErrSystem) || !strings.Contains(err.Error(), "read-only") {
					t.Errorf("got %v", err)
				}
			})
		})
	}
}

func TestSmallEarlyMessagesDoNotKeepLargeBuffers(t *testing.T) {
	testjob.Job{Ranks: 1}.Processes(t, func(t *testing.T, g *pg.Group) {
		ctx, large, small := t.Context(), make([]byte, 64<<10), make([]byte, 8)
		for range 1000 {
			must(t, pg.Send(ctx, g, large, 0, 0))
			must(t, pg.Recv(ctx, g, large, 0, 0))
			must(t, pg.Send(ctx, g, small, 0, 1))
		}
		var stats runtime.MemStats
		runtime.GC()
		if runtime.ReadMemStats(&stats); stats.HeapAlloc > 16<<20 {
			t.Errorf("8 kB of early messages hold %d bytes", stats.HeapAlloc)
		}
	})
}
