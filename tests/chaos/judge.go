package main

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// judge checks that each rank ended as the job's fault demands.
func judge(j *job, ranks []*outcome) error {
	if j.fault == cut {
		return judgeCut(j, ranks)
	}
	var stayed []int // a rank whose init failed has no group to shrink
	for id, r := range ranks {
		if !r.killed && !r.InInit {
			stayed = append(stayed, id)
		}
	}
	for id, r := range ranks {
		doomed := j.fault == kill && (id == j.culprit || id == j.second && !r.InInit)
		switch {
		case doomed && r.killed:
		case r.err != nil:
			return fmt.Errorf("rank %d: %w", id, r.err)
		case j.shrink && !r.InInit && !slices.Equal(r.Group, stayed):
			return fmt.Errorf("rank %d shrank to %v, not to %v", id, r.Group, stayed)
		case !j.explains(r):
			return fmt.Errorf("rank %d's error does not fit the fault: %q", id, r.Error)
		}
	}
	return nil
}

func (j *job) explains(r *outcome) bool {
	says := func(format string, args ...any) bool { return strings.Contains(r.Error, fmt.Sprintf(format, args...)) }
	// A rank that is slow to start may find that its neighbours have heard of the fault and exited.
	leftBehind := r.InInit && r.Class == kill && says("it has exited")
	switch j.fault {
	case kill:
		return r.Class == kill && (r.InInit || says("rank %d (pid ", j.culprit) || says("rank %d (pid ", j.second))
	case mismatch:
		return r.Class == mismatch && says("in call %d on", j.sequence(j.at)) && says("rank %d called", j.culprit) ||
			r.InInit && says("disagree") || leftBehind
	case abort:
		return r.Class == abort && says("rank %d aborted", j.culprit) || r.InInit && says("aborted") || leftBehind
	}
	return r.Error == ""
}

// summary is what a run has measured. The times depend on the machine, so they fail no job.
type summary struct {
	failed    int
	skipped   error // Why the jobs with a cut were not run.
	jobs      map[fault]int
	detection map[fault][]time.Duration // until the last rank knew
	cpu       []float64
}

func newSummary() *summary {
	return &summary{jobs: map[fault]int{}, detection: map[fault][]time.Duration{}}
}

func (s *summary) add(j *job, ranks []*outcome) error {
	if errors.Is(ranks[0].err, errNoNetwork) {
		s.skipped = ranks[0].err
		return nil
	}
	s.jobs[j.fault]++
	if err := judge(j, ranks); err != nil {
		s.failed++
		return err
	}
	var struck, noticed time.Time
	for id, r := range ranks {
		if (id == j.culprit || j.fault == mismatch) && r.Struck.After(struck) {
			struck = r.Struck
		}
		if r.Noticed.After(noticed) {
			noticed = r.Noticed
		}
		if r.CPU > 0 {
			s.cpu = append(s.cpu, r.CPU)
		}
	}
	if !struck.IsZero() && !noticed.IsZero() {
		s.detection[j.fault] = append(s.detection[j.fault], noticed.Sub(struck))
	}
	return nil
}

func (s *summary) String() string {
	var text strings.Builder
	for _, f := range faults {
		fmt.Fprintf(&text, "  %-9s%5d jobs", f, s.jobs[f])
		if times := slices.Sorted(slices.Values(s.detection[f])); len(times) > 0 {
			fmt.Fprintf(&text, "; all ranks knew after %d ms (median), %d ms (worst)", times[len(times)/2].Milliseconds(), times[len(times)-1].Milliseconds())
		}
		if cpu := slices.Sorted(slices.Values(s.cpu)); f == late && len(cpu) > 0 {
			fmt.Fprintf(&text, "; waiting took %.2f%% of a core (median), %.2f%% (worst)", 100*cpu[len(cpu)/2], 100*cpu[len(cpu)-1])
		}
		text.WriteByte('\n')
	}
	if s.skipped != nil {
		fmt.Fprintf(&text, "  jobs were skipped: %v\n", s.skipped)
	}
	return text.String()
}
