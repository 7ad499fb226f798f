package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/gompi/gompi/internal/testkit/testnet"
	"github.com/gompi/gompi/pg"
)

// errNoNetwork is why a job with a cut is not run.
var errNoNetwork = errors.New("no network to cut")

// network is the hosts of a job with a cut. It is the testnet.Owner of their namespaces.
type network struct {
	hosts    []*testnet.Host
	cleanups []func()
}

// refusal carries an error of package testnet up to try.
type refusal struct{ error }

func (n *network) Helper()           {}
func (n *network) Cleanup(f func())  { n.cleanups = append(n.cleanups, f) }
func (n *network) Fatal(args ...any) { panic(refusal{errors.New(fmt.Sprint(args...))}) }

func (n *network) Skipf(format string, args ...any) {
	panic(refusal{fmt.Errorf("%w: %s", errNoNetwork, fmt.Sprintf(format, args...))})
}

func (n *network) TempDir() string {
	dir, err := os.MkdirTemp("", "chaos")
	if err != nil {
		n.Fatal(err)
	}
	n.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

func try(f func()) (err error) {
	defer func() {
		if caught := recover(); caught != nil {
			r, ok := caught.(refusal)
			if err = r.error; !ok {
				panic(caught)
			}
		}
	}()
	f()
	return nil
}

func (n *network) build(j *job) error {
	return try(func() {
		hosts := testnet.New(n)
		for host := range slices.Max(j.hosts) + 1 {
			n.hosts = append(n.hosts, hosts.AddHost(fmt.Sprint("host", host)))
		}
		n.hosts[0].Heal() // This finds a lack of nftables before the job starts.
	})
}

// cut parts the culprit's host from one other, in one direction or both.
func (n *network) cut(j *job) error {
	return try(func() {
		a, b := n.hosts[j.hosts[j.culprit]], n.hosts[j.otherHost]
		if a.Ignore(b); !j.oneWay {
			b.Ignore(a)
		}
	})
}

func (n *network) close() {
	for _, cleanup := range slices.Backward(n.cleanups) {
		cleanup()
	}
}

// survivors gives the largest group that the job's cut allows. Lower hosts have no fewer ranks.
func (j *job) survivors() (ranks []int) {
	for rank, host := range j.hosts {
		if host != max(j.hosts[j.culprit], j.otherHost) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

func judgeCut(j *job, ranks []*outcome) error {
	want := j.survivors()
	for id, r := range ranks {
		switch {
		case r.err != nil:
			return fmt.Errorf("rank %d: %w", id, r.err)
		case r.Class != kill:
			return fmt.Errorf("rank %d's error does not fit the fault: %q", id, r.Error)
		case slices.Contains(want, id) && !slices.Equal(r.Group, want):
			return fmt.Errorf("rank %d shrank to %v, not to %v: %s", id, r.Group, want, r.LeftOut)
		case !slices.Contains(want, id) && !strings.Contains(r.LeftOut, "because it was cut off from"):
			return fmt.Errorf("rank %d was not told why it is left out: %q", id, r.LeftOut)
		}
	}
	return nil
}

// awaitCut waits for the group to fail, since its calls may all have finished before the cut.
func awaitCut(g *pg.Group) {
	for g.Err() == nil {
		time.Sleep(10 * time.Millisecond)
	}
}
