package health

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/observe/record"
)

const (
	// AskTime is how long the peers get to say what they are doing.
	AskTime = time.Second
	// AskAtOnce bounds the connections that one rank opens to question the others.
	AskAtOnce = 64
	// listed is how many ranks a message names.
	listed = 16
)

// answer is what came of asking a rank for its record.
type answer struct {
	record record.Rank
	err    error
}

func (a answer) silent() bool {
	return errors.Is(a.err, context.DeadlineExceeded) || errors.Is(a.err, os.ErrDeadlineExceeded)
}

// survey asks every rank for its record, and gives the answers by rank.
func (m *Monitor) survey(patience time.Duration) []answer {
	ctx, cancel := context.WithTimeout(m.cfg.Tasks.Context(), patience)
	defer cancel()
	answers := make([]answer, m.cfg.Size)
	var asking errgroup.Group
	asking.SetLimit(AskAtOnce)
	for rank := range answers {
		asking.Go(func() error {
			if a := &answers[rank]; rank == m.cfg.Rank {
				a.record = m.cfg.Group.Record(1)
			} else {
				a.record, a.err = m.ask(ctx, rank)
			}
			return nil
		})
	}
	_ = asking.Wait()
	return answers
}

// DescribeRanks gives the end of a message about call seq on a VCI: who has not made it, and what
// each rank is doing.
func (m *Monitor) DescribeRanks(patience time.Duration, vci int, seq uint64) (_ string, anyAbsent bool) {
	answers := m.survey(patience)
	var absent, present []int
	for rank, a := range answers {
		// A rank that has left may well have done its part first.
		if a.silent() || a.err == nil && findVCI(&a.record, vci).Issued < seq {
			absent = append(absent, rank)
		} else {
			present = append(present, rank)
		}
	}
	var text strings.Builder
	if len(absent) > 0 {
		fmt.Fprintf(&text, "; %s never arrived", NameRanks(absent))
	}
	for _, rank := range append(absent, present...)[:min(len(answers), listed)] {
		fmt.Fprintf(&text, "\n  rank %d %s", rank, answers[rank].describe(vci))
	}
	return text.String(), len(absent) > 0
}

func (a answer) describe(vci int) string {
	if a.silent() {
		return "does not answer: it is stopped, or out of reach"
	} else if a.err != nil {
		return "does not answer: " + fault.Text(a.err)
	}
	text, v := "has made no collective call", findVCI(&a.record, vci)
	if v.Current != "" {
		text = fmt.Sprintf("is in call %d, %s", v.Finished+1, v.Current)
	} else if len(v.Last) > 0 {
		text = fmt.Sprintf("last finished call %d, %s", v.Finished, v.Last[len(v.Last)-1].Text)
	}
	for _, other := range a.record.VCIs {
		if other.Index != vci && other.Current != "" {
			text += fmt.Sprintf("; on VCI %d it is in %s", other.Index, other.Current)
		}
	}
	if len(a.record.Transfers) > 0 {
		text += "; it has an unfinished " + a.record.Transfers[0].Text
	}
	return text
}

// NameRanks lists ranks for a message, and counts those beyond the first few.
func NameRanks(ranks []int) string {
	names := make([]string, min(len(ranks), listed))
	for i := range names {
		names[i] = fmt.Sprint("rank ", ranks[i])
	}
	if len(ranks) > listed {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(ranks)-listed)
	}
	return strings.Join(names, ", ")
}
