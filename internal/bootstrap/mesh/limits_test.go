package mesh

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/testkit/expect"
)

func TestANodeKeepsOnlyItsListeners(t *testing.T) {
	const jobs, ranks = 10, 2
	for transport, listeners := range map[config.Transport]int{config.Auto: 1, config.TCP: 2} {
		edit := func(c *config.Config) { c.Transport = transport }
		nodes := join(t, job(ranks, edit)) // The first job opens what all of them share.
		descriptorsBefore, goroutinesBefore := descriptors(t), runtime.NumGoroutine()
		for range jobs {
			nodes = append(nodes, join(t, job(ranks, edit))...)
		}
		expect.Within(t, 10*time.Second, "one descriptor and one goroutine for each listener", func() bool {
			return max(descriptors(t)-descriptorsBefore, runtime.NumGoroutine()-goroutinesBefore) <= jobs*ranks*listeners
		})
		release(nodes)
	}
}

// forbidDescriptors makes every attempt to open a descriptor fail, until restore is called.
func forbidDescriptors(t *testing.T) (restore func()) {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		t.Fatal(err)
	}
	if err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Max: limit.Max}); err != nil {
		t.Fatal(err)
	}
	return func() { _ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit) }
}

func wantShortage(t *testing.T, err error) {
	t.Helper()
	expect.Error(t, err, fault.ErrSystem, "ulimit -n")
	for _, wrong := range []string{"GOMPI_INTERFACE", "another MASTER_PORT", "never arrived"} {
		if strings.Contains(err.Error(), wrong) {
			t.Errorf("%q blames something else", err)
		}
	}
}

func TestLackOfDescriptorsIsNamed(t *testing.T) {
	nodes := join(t, job(2, overTCP))
	defer release(nodes)
	defer forbidDescriptors(t)()
	for name, edit := range map[string]func(*config.Config){
		"no setting": func(*config.Config) {},
		"interface":  func(c *config.Config) { c.Interfaces = []string{"lo"} },
		"address":    func(c *config.Config) { c.Address, c.Port, c.Secret = "0.0.0.0", 1, "s" },
		"ticket":     func(c *config.Config) { c.Ticket = fmt.Sprintf("gompi1,%032d,%064d,0", 0, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			_, errs := tryJoin(t.Context(), job(2, edit))
			for _, err := range errs {
				wantShortage(t, err)
			}
		})
	}
	_, err := NewTicket(config.Default(0, 2))
	wantShortage(t, err)
	wantShortage(t, call(t.Context(), nodes[0], 1, GroupID{}))
}

func TestRankZeroOutOfDescriptorsTellsThoseThatArrived(t *testing.T) {
	configs := job(40)
	host := startChild(t, configs[0], limitVariable+"=24")
	early := joinLater(t.Context(), configs[1])
	host.await(t, "rank=1")
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	for _, cfg := range configs[2:] {
		joinLater(ctx, cfg)
	}
	wantShortage(t, <-early)
	host.await(t, "rank 0 cannot start: rank 0 needs a descriptor for each rank")
}
