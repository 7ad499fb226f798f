package mesh

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/testkit/expect"
)

func TestHosts(t *testing.T) {
	for name, test := range map[string]struct {
		edit  func(*config.Config)
		hosts []int
	}{
		"one rank":  {func(c *config.Config) { c.Launch.ID = "" }, []int{0}},
		"one host":  {func(*config.Config) {}, []int{0, 0, 0}},
		"secret":    {func(c *config.Config) { c.Secret = "s" }, []int{0, 0}},
		"tcp":       {overTCP, []int{0, 1, 2}},
		"ofi":       {func(c *config.Config) { c.Transport = config.OFI }, []int{0, 1}},
		"shm+ofi":   {func(c *config.Config) { c.Transport = config.SHMOFI }, []int{0, 0}},
		"encrypted": {func(c *config.Config) { c.Encrypt, c.HostID = true, fmt.Sprint(c.Rank/2) }, []int{0, 0, 1}},
		"host IDs":  {func(c *config.Config) { c.HostID = []string{"z", "", "z", "a", ""}[c.Rank] }, []int{0, 1, 0, 2, 1}},
	} {
		t.Run(name, func(t *testing.T) {
			nodes := join(t, job(len(test.hosts), test.edit))
			defer release(nodes)
			hostname, _ := os.Hostname()
			for rank, n := range nodes {
				if n.Rank() != rank || n.Size() != len(nodes) || n.Job() == "" || n.Job() != nodes[0].Job() {
					t.Errorf("rank %d is %d of %d in job %q", rank, n.Rank(), n.Size(), n.Job())
				}
				for other, host := range test.hosts {
					if got, want := n.Member(other), (Member{host, 0, forksafe.Process, true, os.Getpid(), hostname}); got != want {
						t.Errorf("rank %d sees rank %d as %+v, want %+v", rank, other, got, want)
					}
					for i := range n.peers[other].routes {
						for _, address := range n.peers[other].routes[i].addresses {
							if !address.Addr().IsLoopback() {
								t.Errorf("a job on one machine listens on %v", address)
							}
						}
					}
				}
			}
			checkAllPairs(t, nodes)
		})
	}
}

func TestEitherStartOrder(t *testing.T) {
	for first := range 2 {
		configs := job(2)
		nodes, errs := make([]*Node, 2), make([]error, 2)
		var early sync.WaitGroup
		early.Go(func() { nodes[first], errs[first] = Join(t.Context(), configs[first]) })
		time.Sleep(50 * time.Millisecond)
		nodes[1-first], errs[1-first] = Join(t.Context(), configs[1-first])
		early.Wait()
		if err := errors.Join(errs...); err != nil {
			t.Fatal(err)
		}
		release(nodes)
	}
}

// A quick rank's next Join must not meet the remains of the last one.
func TestJoiningOverAndOverLeaksNothing(t *testing.T) {
	release(join(t, job(2, overTCP)))
	before := descriptors(t)
	configs := job(3, overTCP)
	jobs := make([][]string, len(configs))
	var ranks sync.WaitGroup
	for rank, cfg := range configs {
		ranks.Go(func() {
			for range 50 {
				n, err := Join(t.Context(), cfg)
				if err != nil {
					t.Error(err)
					return
				}
				jobs[rank] = append(jobs[rank], n.Job())
				n.Release()
			}
		})
	}
	ranks.Wait()
	if !slices.Equal(jobs[0], jobs[1]) || !slices.Equal(jobs[0], jobs[2]) || len(slices.Compact(jobs[0])) != 50 {
		t.Errorf("the ranks were in jobs %v", jobs)
	}
	if after := descriptors(t); after > before {
		t.Errorf("descriptors went from %d to %d", before, after)
	}
}

func descriptors(t *testing.T) int {
	entries, err := os.ReadDir("/proc/self/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(entries)
}

func TestManyRanks(t *testing.T) {
	nodes := join(t, job(300, func(c *config.Config) { c.HostID = fmt.Sprint(c.Rank / 8) }))
	defer release(nodes)
	defer greet(nodes[299], GroupID{})()
	var callers sync.WaitGroup
	for _, n := range nodes {
		callers.Go(func() {
			if err := call(t.Context(), n, 299, GroupID{}); err != nil {
				t.Error(err)
			}
		})
	}
	callers.Wait()
}

func TestTwoJobsAtOnce(t *testing.T) {
	nodes := join(t, append(job(2), job(3)...))
	defer release(nodes)
	checkAllPairs(t, nodes[:2])
	checkAllPairs(t, nodes[2:])
}

func TestDisagreementReachesEveryRank(t *testing.T) {
	for phrase, edit := range map[string]func(*config.Config){
		"4 on rank 2":                    func(c *config.Config) { c.Size = 4 },
		"(GOMPI_VCIS) is 8":              func(c *config.Config) { c.VCIs = 3 },
		"but tcp on rank 2":              overTCP,
		"(GOMPI_ORDER) is auto on rank":  func(c *config.Config) { c.Order = config.OrderAny },
		"(GOMPI_ENCRYPT) is off on rank": func(c *config.Config) { c.Encrypt = true },
		"(GOMPI_P2P) is auto on rank":    func(c *config.Config) { c.NoPeerAccess = true },
		"but 256 on rank 2":              func(c *config.Config) { c.Tuning.SlotBytes = 256 },
		"but 7 on rank 2":                func(c *config.Config) { c.Tuning.CounterStart = 7 },
		"two processes claim rank 1 (":   func(c *config.Config) { c.Rank = 1 },
		"two processes claim rank 0 (":   func(c *config.Config) { c.Rank = 0 },
	} {
		t.Run(phrase, func(t *testing.T) {
			t.Parallel()
			configs := job(3)
			edit(&configs[2])
			_, errs := tryJoin(t.Context(), configs)
			for _, err := range errs {
				expect.Error(t, err, fault.ErrMismatch, phrase)
			}
		})
	}
}

func TestSHMNeedsOneHost(t *testing.T) {
	_, errs := tryJoin(t.Context(), job(3, func(c *config.Config) { c.Transport, c.HostID = config.SHM, fmt.Sprint(c.Rank/2) }))
	for _, err := range errs {
		expect.Error(t, err, fault.ErrArgument, "rank 2 (on", "GOMPI_TRANSPORT")
	}
}

func TestTimeoutListsWhoNeverArrived(t *testing.T) {
	configs := job(10)
	configs[2].Timeout = 3 * time.Second
	_, errs := tryJoin(t.Context(), []config.Config{configs[0], configs[2], configs[3]})
	for _, err := range errs {
		expect.Error(t, err, fault.ErrTimeout, "ranks 1, 4-9 never arrived")
	}
	expect.Error(t, errs[1], context.DeadlineExceeded)

	configs[1].Timeout = 3 * time.Second
	_, err := Join(t.Context(), configs[1])
	expect.Error(t, err, fault.ErrTimeout, "rank 0 never arrived", "connection refused")
}

func TestTimeoutNamesTheSettingThatApplied(t *testing.T) {
	for _, test := range []struct {
		timeout, deadline time.Duration
		inCode            bool
		want              string
	}{
		{time.Second, time.Minute, false, "raise GOMPI_TIMEOUT"},
		{time.Second, time.Minute, true, "raise the timeout given in code"},
		{time.Minute, time.Second, false, "raise the deadline of the context"},
	} {
		t.Run(test.want, func(t *testing.T) {
			t.Parallel()
			ctx, cancel := context.WithTimeout(t.Context(), test.deadline)
			defer cancel()
			edit := func(c *config.Config) { c.Timeout, c.TimeoutInCode = test.timeout, test.inCode }
			_, errs := tryJoin(ctx, []config.Config{job(2, edit)[0], job(2, edit)[1]})
			for _, err := range errs {
				expect.Error(t, err, fault.ErrTimeout, test.want)
			}
		})
	}
}

func TestCancel(t *testing.T) {
	for rank := range 2 {
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(50*time.Millisecond, cancel)
		_, err := Join(ctx, job(2)[rank])
		expect.Error(t, err, fault.ErrAborted)
		expect.Error(t, err, context.Canceled)
	}
}

func TestWrongSecretTroublesOnlyItsHolder(t *testing.T) {
	configs := job(2, func(c *config.Config) { c.Secret = "right" })
	first := make(chan []*Node)
	go func() {
		nodes, _ := tryJoin(t.Context(), configs[:1])
		first <- nodes
	}()
	for _, secret := range []string{"wrong", ""} {
		stranger := configs[1]
		stranger.Secret = secret
		_, err := Join(t.Context(), stranger)
		expect.Error(t, err, fault.ErrArgument, "GOMPI_SECRET")
	}
	second := join(t, configs[1:])
	nodes := append(<-first, second...)
	defer release(nodes)
	checkAllPairs(t, nodes)
}

func TestSettingsThatCannotWork(t *testing.T) {
	for phrase, edit := range map[string]func(*config.Config){
		"MASTER_PORT is not set": func(c *config.Config) { c.Launch.ID = "" },
		"MASTER_ADDR is not set": func(c *config.Config) { c.Launch.SeveralHosts = true },
		"set GOMPI_SECRET":       func(c *config.Config) { c.Launch.SeveralHosts, c.Address, c.Port = true, "node0", 1 },
		"GOMPI_INTERFACE":        func(c *config.Config) { c.Interfaces = []string{"lo", "no-such"} },
		"ticket is malformed":    func(c *config.Config) { c.Ticket = "gompi1,00" },
	} {
		_, errs := tryJoin(t.Context(), job(2, edit))
		for _, err := range errs {
			expect.Error(t, err, fault.ErrArgument, phrase)
		}
	}
}

func withTicket(t *testing.T, size int, timeout time.Duration) []config.Config {
	maker := config.Default(0, 0)
	maker.Address, maker.Timeout = "localhost", timeout
	ticket, err := NewTicket(maker)
	if err != nil {
		t.Fatal(err)
	}
	return job(size, func(c *config.Config) { c.Ticket = ticket })
}

func TestTicketServesOneJob(t *testing.T) {
	for _, size := range []int{1, 3} {
		configs := withTicket(t, size, time.Minute)
		stranger := configs[size-1]
		stranger.Secret = "extra"
		if size > 1 {
			_, err := Join(t.Context(), stranger)
			expect.Error(t, err, fault.ErrArgument, "GOMPI_SECRET")
		}
		nodes := join(t, configs)
		checkAllPairs(t, nodes)
		_, errs := tryJoin(t.Context(), configs)
		for _, err := range errs {
			expect.Error(t, err, fault.ErrStaleTicket)
		}
		release(nodes)
	}
}

func TestUnusedTicketExpires(t *testing.T) {
	configs := withTicket(t, 2, 3*time.Second)
	_, err := Join(t.Context(), configs[1])
	expect.Error(t, err, fault.ErrTimeout, "expired", "rank 0 never arrived")
	_, err = Join(t.Context(), configs[0])
	if !errors.Is(err, fault.ErrTimeout) { // It may connect just before the listener closes.
		expect.Error(t, err, fault.ErrStaleTicket)
	}
}

func BenchmarkJoinTwoRanks(b *testing.B) {
	for b.Loop() {
		release(join(b, job(2)))
	}
}
