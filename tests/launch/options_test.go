package launch

import (
	"errors"
	"strings"
	"sync"
	"testing"

	"github.com/gompi/gompi/pg"
)

// runInProcess runs a job whose ranks are goroutines, with no help from the environment.
func runInProcess(t testing.TB, size int, options ...pg.Option) error {
	options = append(options, pg.WithAddress("localhost", 0), pg.WithTimeout(patience), pg.WithTransport("auto"))
	ticket, err := pg.NewTicket(append(options, pg.WithRank(0, size))...)
	if err != nil {
		return err
	}
	errs := make([]error, size)
	var ranks sync.WaitGroup
	for rank := range size {
		ranks.Go(func() {
			g, err := pg.Init(t.Context(), append([]pg.Option{pg.WithRank(rank, size), pg.WithTicket(ticket)}, options...)...)
			if err == nil {
				_, err = sum(t.Context(), g, false)
				err = errors.Join(err, g.Close())
			}
			errs[rank] = err
		})
	}
	ranks.Wait()
	return errors.Join(errs...)
}

func TestOptionsOverrideMalformedVariables(t *testing.T) {
	for _, name := range []string{"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT", "GOMPI_TIMEOUT", "GOMPI_TRANSPORT", "GOMPI_VCIS"} {
		t.Setenv(name, "not: valid")
	}
	if err := runInProcess(t, 3); !errors.Is(err, pg.ErrArgument) || !strings.Contains(err.Error(), "GOMPI_VCIS") {
		t.Errorf("got %v with one variable left to read", err)
	}
	if err := runInProcess(t, 3, pg.WithVCIs(2)); err != nil {
		t.Error(err)
	}
}

func BenchmarkInitTwoRanks(b *testing.B) {
	for b.Loop() {
		if err := runInProcess(b, 2); err != nil {
			b.Fatal(err)
		}
	}
}
