// Package stuck puts the records of a host's ranks together and says who waits for whom.
package stuck

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/gompi/gompi/internal/observe/record"
	"github.com/gompi/gompi/internal/observe/status"
)

// Report is the state of this user's jobs on this host.
type Report struct {
	Groups []Group `json:"groups"`
	// Silent lists the processes that did not answer. Their ranks are missing from Groups.
	Silent []status.Process `json:"silent"`
}

// Group is the ranks of one group that answered, in order, and what follows from their records.
type Group struct {
	Job      string        `json:"job"`
	Group    string        `json:"group"`
	Size     int           `json:"size"`
	Ranks    []record.Rank `json:"ranks"`
	Findings []string      `json:"findings"`
}

// Diagnose sorts the processes' records into groups and explains each.
func Diagnose(processes []status.Process) Report {
	report := Report{Groups: []Group{}, Silent: []status.Process{}}
	members := map[[2]string][]record.Rank{}
	for _, process := range processes {
		if process.Problem != "" {
			report.Silent = append(report.Silent, process)
		}
		for _, r := range process.Ranks {
			r.PID = process.PID // as this PID namespace has it
			key := [2]string{r.Job, r.Group}
			members[key] = append(members[key], r)
		}
	}
	for _, key := range slices.SortedFunc(maps.Keys(members), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		ranks := members[key]
		slices.SortFunc(ranks, func(a, b record.Rank) int { return cmp.Compare(a.Rank, b.Rank) })
		g := Group{Job: key[0], Group: key[1], Size: ranks[0].Size, Ranks: ranks}
		g.Findings = g.findings()
		report.Groups = append(report.Groups, g)
	}
	return report
}

// sharers collects, for each sentence, the ranks of which it is true, so that it is said once.
type sharers struct {
	order []string
	ranks map[string][]int
}

func (s *sharers) add(rank int, format string, args ...any) {
	text := fmt.Sprintf(format, args...)
	if s.ranks == nil {
		s.ranks = map[string][]int{}
	}
	if s.ranks[text] == nil {
		s.order = append(s.order, text)
	}
	if !slices.Contains(s.ranks[text], rank) {
		s.ranks[text] = append(s.ranks[text], rank)
	}
}

func (s *sharers) sentences() []string {
	sentences := make([]string, len(s.order))
	for i, text := range s.order {
		sentences[i] = names(s.ranks[text]) + text
	}
	return sentences
}

func (g *Group) findings() []string {
	var facts sharers
	vcis := map[int]bool{}
	for _, r := range g.Ranks {
		if r.Error != "" {
			facts.add(r.Rank, ": failed: %s", r.Error)
			continue
		}
		for _, v := range r.VCIs {
			vcis[v.Index] = true
			if v.Current != "" {
				facts.add(r.Rank, ": waiting%s", g.awaited(v))
			}
		}
		for _, t := range r.Transfers {
			peer := "any rank"
			if t.Peer >= 0 {
				peer = names([]int{t.Peer})
			}
			facts.add(r.Rank, ": waiting for %s in %s", peer, t.Text)
		}
	}
	for _, rank := range g.absent() {
		facts.add(rank, ": no record here (on another host, stopped, or gone)")
	}
	findings := facts.sentences()
	for _, index := range slices.Sorted(maps.Keys(vcis)) {
		if text := g.disagreement(index); text != "" {
			findings = append(findings, text)
		}
	}
	return findings
}

// awaited names whom a VCI's current call waits for. Ranks that have not made the call are the
// cause, even if the call's next tile is due from a rank that itself waits for them.
func (g *Group) awaited(v record.VCI) string {
	seq := v.Finished + 1
	where := fmt.Sprintf(" in call %d on VCI %d", seq, v.Index)
	var late []int
	for _, other := range g.Ranks {
		if vci(other, v.Index).Issued < seq {
			late = append(late, other.Rank)
		}
	}
	switch {
	case len(late) == 1:
		return fmt.Sprintf(" for %s%s, which that rank has not made", names(late), where)
	case len(late) > 1:
		return fmt.Sprintf(" for %s%s, which those ranks have not made", names(late), where)
	case len(v.WaitingFor) > 0:
		return " for " + names(slices.Sorted(slices.Values(v.WaitingFor))) + where
	}
	return where
}

// disagreement describes the earliest recorded call of a VCI at which the ranks' histories differ.
func (g *Group) disagreement(index int) string {
	calls, chains, first := map[uint64]*sharers{}, map[uint64]uint64{}, uint64(0)
	for _, r := range g.Ranks {
		for _, c := range vci(r, index).Last {
			if calls[c.Seq] == nil {
				calls[c.Seq], chains[c.Seq] = &sharers{}, c.Chain
			}
			calls[c.Seq].add(r.Rank, " called %s", c.Text)
			if c.Chain != chains[c.Seq] && (first == 0 || c.Seq < first) {
				first = c.Seq
			}
		}
	}
	switch {
	case first == 0:
		return ""
	case len(calls[first].order) == 1:
		return fmt.Sprintf("the ranks disagree at or before call %d on VCI %d", first, index)
	}
	return fmt.Sprintf("the ranks disagree at call %d on VCI %d: %s", first, index, strings.Join(calls[first].sentences(), "; "))
}

func (g *Group) absent() []int {
	var absent []int
	for rank := range g.Size {
		if !slices.ContainsFunc(g.Ranks, func(r record.Rank) bool { return r.Rank == rank }) {
			absent = append(absent, rank)
		}
	}
	return absent
}

// vci is a rank's record of a VCI, which is empty if the rank has not used it.
func vci(r record.Rank, index int) record.VCI {
	for _, v := range r.VCIs {
		if v.Index == index {
			return v
		}
	}
	return record.VCI{Index: index}
}

// names writes ascending ranks as "rank 3" or "ranks 0-2, 5".
func names(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	var runs []string
	for i := 0; i < len(ranks); i++ {
		first := ranks[i]
		for i+1 < len(ranks) && ranks[i+1] == ranks[i]+1 {
			i++
		}
		if ranks[i] == first {
			runs = append(runs, strconv.Itoa(first))
		} else {
			runs = append(runs, fmt.Sprintf("%d-%d", first, ranks[i]))
		}
	}
	return "ranks " + strings.Join(runs, ", ")
}
