package main

import (
	"errors"
	"os"
	"testing"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/pg"
)

func TestMain(m *testing.M) {
	if order := os.Getenv(rankVariable); order != "" {
		os.Exit(runRank(order))
	}
	os.Exit(m.Run())
}

func check(t *testing.T, o options) {
	o.seed, o.parallel = 1, 3
	if !run(o, t.Output()) {
		t.Fail()
	}
}

func TestChaos(t *testing.T) { check(t, options{jobs: 24, env: os.Environ()}) }

func TestDeviceChaos(t *testing.T) {
	cudatest.Setup(t)
	check(t, options{jobs: 8, device: true, env: cudatest.Environ(t)})
}

func TestSoak(t *testing.T) { check(t, options{soak: true, collectives: 5000, env: os.Environ()}) }

func TestAnUntouchedOutputIsAWrongResult(t *testing.T) {
	o, err := memory{}.operation(step{size: 2, kind: pg.KindAllGather, typ: pg.Int32, count: 3}, 0)
	if err == nil {
		err = o.finish(t.Context())
	}
	if !errors.Is(err, errWrong) {
		t.Errorf("got %v", err)
	}
}

func TestJudgeRefusesWhatAFaultDoesNotExplain(t *testing.T) {
	died := report{Class: kill, Error: "rank 1 (pid 7 on a) died"}
	for name, c := range map[string]struct {
		job      job
		survivor *outcome
	}{
		"an unnoticed death":     {job{fault: kill, culprit: 1, second: -1}, &outcome{}},
		"the wrong rank named":   {job{fault: kill, culprit: 2, second: -1}, &outcome{report: died}},
		"no shrunken group":      {job{fault: kill, culprit: 1, second: -1, shrink: true}, &outcome{report: died}},
		"an error for nothing":   {job{fault: late}, &outcome{report: died}},
		"two groups after a cut": {job{fault: cut, hosts: []int{0, 1, 2}, otherHost: 1}, &outcome{report: report{Class: kill, Group: []int{0}}}},
		"a crash":                {job{fault: none}, &outcome{err: errors.New("exit status 2")}},
	} {
		if judge(&c.job, []*outcome{c.survivor}) == nil {
			t.Errorf("%s passes", name)
		}
	}
}
