//go:build cgo

package faults

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/link/ofi/ofitest"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

// One test of each promise runs again with libfabric between its hosts. `make test-libfabric` runs all.
func TestLibfabricKeepsThePromises(t *testing.T) {
	t.Parallel()
	tests := []string{
		"DeathInMidCall", "DeathBehindAChildThatInheritedTheSockets", "AbortReachesEveryRank", "CancelledCallsLetGoOfTheirBuffers",
		"SplitsThatDiffer", "MismatchWithARankThatHasClosed", "TimeoutListsWhoNeverArrived", "AnUnreadableBufferIsNamedOnEveryLink",
		"CloseFlushesUnwaitedSends", "SmallMessagesOutliveTheirSender", "CallsThatNeedAClosedRank",
	}
	for _, p := range ofitest.Providers {
		t.Run(p.Name, func(t *testing.T) { p.Rerun(t, "^Test("+strings.Join(tests, "|")+")$/^(tcp|mixed)$") })
	}
}

// onStrict is two ranks that are linked by the strict provider.
func onStrict(t *testing.T, env ...string) scenario {
	env = append(append(ofitest.Strict.Environ(t), "GOMPI_TRANSPORT=ofi"), env...)
	return scenario{Job: testjob.Job{Env: env}, on: []layout{{"ofi", []int{0, 1}}}}
}

func (r *rank) expectInitToFail(words ...string) {
	r.Helper()
	_, err := pg.Init(r.Context())
	r.expect(err, pg.ErrSystem, words...)
}

func TestLibfabricThatCannotBeLoaded(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "libfabric.so.1"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	onStrict(t, ofitest.LibraryPath(dir)).launch(t, func(r *rank) {
		r.expectInitToFail("cannot use ofi", "libfabric.so.1", "install", "libfabric1")
	})
}

func TestLibfabricWithoutTheProvider(t *testing.T) {
	onStrict(t, "FI_PROVIDER=verbs").launch(t, func(r *rank) {
		r.expectInitToFail("cannot use ofi", "FI_PROVIDER=verbs", "install", "ibverbs-providers")
	})
}

// The strict library aborts the process if it is left to probe.
func TestLibfabricIsAskedForProvidersByName(t *testing.T) {
	onStrict(t, "FI_PROVIDER= ").run(t, func(r *rank) { r.works(r.g, 0, 1) })
}

func TestLibfabricProvidersThatDiffer(t *testing.T) {
	onStrict(t).launch(t, func(r *rank) {
		r.must(os.Setenv("FI_PROVIDER", []string{" efa", "cxi "}[r.id]))
		r.init()
		r.meet()
		r.expect(r.sum(r.g, 8), pg.ErrMismatch, "efa", "cxi", "FI_PROVIDER")
		r.must(r.g.Close())
	})
}

func TestLibfabricProviderFails(t *testing.T) {
	t.Parallel()
	for fault, want := range map[string]struct {
		class error
		words []string
	}{
		"register": {pg.ErrSystem, []string{"fi_mr_reg", "ulimit -l"}},
		"drop":     {pg.ErrSystem, []string{"nothing has passed through libfabric's provider strict"}},
		"send":     {pg.ErrPeerLost, []string{"provider strict failed", "No route to host"}},
		"receive":  {pg.ErrPeerLost, []string{"provider strict failed", "Input/output error"}},
	} {
		t.Run(fault, func(t *testing.T) {
			s := onStrict(t, "GOMPI_TEST_STRICT_FAULT="+fault)
			if fault == "drop" {
				s.Env = append(s.Env, "GOMPI_HEARTBEAT=2s")
			}
			s.run(t, func(r *rank) { r.expect(r.sum(r.g, large), want.class, want.words...) })
		})
	}
}
