package backend

import (
	"context"
	"errors"
	"fmt"
	"math/bits"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/observe/record"
)

const (
	// askTime is how long the peers get to say what they are doing.
	askTime = time.Second
	// cancelAskTime leaves a cancelled wait time to return within a second.
	cancelAskTime = 300 * time.Millisecond
	// askAtOnce and listed keep the questions and the answer small in a large group.
	askAtOnce = 64
	listed    = 16
)

// disagreement is the knowledge that a peer's calls on a VCI differ from this rank's, by call seq.
type disagreement struct {
	peer, vci int
	seq       uint64
}

func (d disagreement) Error() string { return fmt.Sprintf("rank %d made other calls", d.peer) }

// diagnose finds the first call in which two ranks differ.
func (c *communicator) diagnose(d disagreement) error {
	ctx, cancel := context.WithTimeout(c.ctx, 3*askTime) // only a stopped or starved rank needs so long
	defer cancel()
	if theirs, err := c.ask(ctx, d.peer); err == nil {
		if err = c.compare(d.peer, &theirs); err != nil {
			return err
		}
	}
	mine, _ := c.vcis[d.vci].lookUp(d.seq)
	return fault.New(fault.ErrMismatch, "ranks disagree in or before call %d on VCI %d: rank %d called %v, and rank %d did not say what it called",
		d.seq, d.vci, c.rank, &mine.Signature, d.peer)
}

func (c *communicator) ask(ctx context.Context, peer int) (record.Rank, error) {
	r, err := c.board.Ask(ctx, peer)
	if err == nil {
		return r, nil
	}
	if ctx.Err() == nil {
		c.survives(grace) // its last words may be on their way
	}
	for _, last := range c.closingRecords() {
		if last.Rank == peer {
			return *last, nil
		}
	}
	return r, err
}

// compare gives an error if a peer's record has a call that this rank made differently.
func (c *communicator) compare(peer int, theirs *record.Rank) error {
	for _, v := range c.vcis {
		for _, call := range findVCI(theirs, v.index).Last {
			mine, ok := v.lookUp(call.Seq)
			if !ok || mine.chain == call.Chain {
				continue
			}
			sides := []string{fmt.Sprintf("rank %d called %v", c.rank, &mine.Signature), fmt.Sprintf("rank %d called %s", peer, call.Text)}
			if peer < c.rank {
				slices.Reverse(sides)
			}
			if mine.String() == call.Text {
				return fault.New(fault.ErrMismatch, "ranks %d and %d disagree in some call before call %d on VCI %d, which is as far back as they remember", c.rank, peer, call.Seq, v.index)
			}
			return fault.New(fault.ErrMismatch, "ranks disagree in call %d on VCI %d: %s", call.Seq, v.index, strings.Join(sides, ", but "))
		}
	}
	return nil
}

// answer is what came of asking a rank for its record.
type answer struct {
	record record.Rank
	err    error
}

func (a answer) silent() bool {
	return errors.Is(a.err, context.DeadlineExceeded) || errors.Is(a.err, os.ErrDeadlineExceeded)
}

// survey asks each of ranks with ask, and gives the answers by rank.
func (c *communicator) survey(ranks []int, ask func(rank int) (record.Rank, error)) []answer {
	answers, turns := make([]answer, c.size), make(chan struct{}, askAtOnce)
	var asking sync.WaitGroup
	for _, rank := range ranks {
		turns <- struct{}{}
		asking.Go(func() {
			if rank == c.rank {
				answers[rank].record = c.record(1)
			} else {
				answers[rank].record, answers[rank].err = ask(rank)
			}
			<-turns
		})
	}
	asking.Wait()
	return answers
}

func allRanks(size int) []int {
	ranks := make([]int, size)
	for rank := range ranks {
		ranks[rank] = rank
	}
	return ranks
}

// timeOut fails the group, with what every rank is doing. v is the VCI that waits, if any.
func (c *communicator) timeOut(what string, v *vci) {
	if c.rounds.timedOut {
		return
	}
	c.rounds.timedOut = true
	index, awaited := 0, uint64(0)
	if v != nil {
		index, awaited = v.index, min(v.finished.Load()+1, v.issued.Load())
	}
	c.spawn(func() {
		// All ranks may time out at once. The low ones go first, so that not all ask all.
		if !c.survives(time.Duration(bits.Len(uint(c.rank/listed))) * askTime) {
			return
		}
		text, _ := c.whereabouts(askTime, index, awaited)
		c.fail(fault.New(fault.ErrTimeout, "rank %d timed out after %v in %s%s", c.rank, c.timeout(), what, text), nil)
	})
}

// whereabouts ends a message about call awaited on a VCI with who has not made it, and what each
// rank is doing.
func (c *communicator) whereabouts(patience time.Duration, index int, awaited uint64) (_ string, anyAbsent bool) {
	ctx, cancel := context.WithTimeout(c.ctx, patience)
	defer cancel()
	answers := c.survey(allRanks(c.size), func(rank int) (record.Rank, error) { return c.ask(ctx, rank) })
	var absent, present []int
	for rank, a := range answers {
		// A rank that has left may well have done its part first.
		if a.silent() || a.err == nil && findVCI(&a.record, index).Issued < awaited {
			absent = append(absent, rank)
		} else {
			present = append(present, rank)
		}
	}
	var text strings.Builder
	if len(absent) > 0 {
		fmt.Fprintf(&text, "; %s never arrived", nameRanks(absent))
	}
	for _, rank := range append(absent, present...)[:min(c.size, listed)] {
		fmt.Fprintf(&text, "\n  rank %d %s", rank, describe(answers[rank], index))
	}
	return text.String(), len(absent) > 0
}

func describe(a answer, index int) string {
	if a.silent() {
		return "does not answer: it is stopped, or out of reach"
	} else if a.err != nil {
		return "does not answer: " + fault.Text(a.err)
	}
	text, v := "has made no collective call", findVCI(&a.record, index)
	if v.Current != "" {
		text = fmt.Sprintf("is in call %d, %s", v.Finished+1, v.Current)
	} else if len(v.Last) > 0 {
		text = fmt.Sprintf("last finished call %d, %s", v.Finished, v.Last[len(v.Last)-1].Text)
	}
	for _, other := range a.record.VCIs {
		if other.Index != index && other.Current != "" {
			text += fmt.Sprintf("; on VCI %d it is in %s", other.Index, other.Current)
		}
	}
	if len(a.record.Transfers) > 0 {
		text += "; it has an unfinished " + a.record.Transfers[0].Text
	}
	return text
}

func nameRanks(ranks []int) string {
	names := make([]string, min(len(ranks), listed))
	for i := range names {
		names[i] = fmt.Sprint("rank ", ranks[i])
	}
	if len(ranks) > listed {
		return fmt.Sprintf("%s and %d more", strings.Join(names, ", "), len(ranks)-listed)
	}
	return strings.Join(names, ", ")
}
