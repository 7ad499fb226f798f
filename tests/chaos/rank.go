package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"
	"time"

	"github.com/gompi/gompi/pg"
)

// report is what a rank tells the launcher. It prints it whenever it has grown, since it may die.
type report struct {
	Stopping bool      `json:",omitzero"` // the launcher is to let it go on
	Cutting  bool      `json:",omitzero"` // the launcher is to cut the network
	LeftOut  string    `json:",omitzero"` // why a shrink gave it no group
	Struck   time.Time `json:",omitzero"` // when it did its part of the fault
	Noticed  time.Time `json:",omitzero"` // when it got Error
	Error    string    `json:",omitzero"`
	Class    fault     `json:",omitzero"` // the fault that Error speaks of
	InInit   bool      `json:",omitzero"`
	Group    []int     `json:",omitzero"` // after a shrink
	CPU      float64   `json:",omitzero"` // cores used while it waited for a late rank
	Memory   []usage   `json:",omitzero"` // early and late in a soak
}

type rank struct {
	*job
	memory
	report
	id  int
	ctx context.Context
	// strikes takes the time at which another goroutine aborted.
	strikes chan time.Time
}

// runRank gives 0 if this rank saw nothing amiss by itself. The launcher judges its errors.
func runRank(text string) int {
	var o order
	err := json.Unmarshal([]byte(text), &o)
	r := &rank{job: newJob(o), ctx: context.Background(), strikes: make(chan time.Time, 1)}
	r.id, _ = strconv.Atoi(os.Getenv("RANK"))
	if o.Soak > 0 {
		r.job = newSoak(o)
	}
	if err == nil {
		err = r.run()
	}
	if tell(r.report); err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func tell(r report) { _ = json.NewEncoder(os.Stdout).Encode(r) }

func (r *rank) run() (err error) {
	if r.onDevice[r.id] {
		if r.memory, err = openDevice(r.id); err != nil {
			return err
		}
	}
	operations := make([]*operation, len(r.steps))
	for i, s := range r.steps {
		if r.fault == mismatch && r.id == r.culprit && i == r.at {
			s = r.odd
		}
		if operations[i], err = r.operation(s, r.id); err != nil {
			return err
		}
	}
	before := holdings(r.device != nil)
	g, err := pg.Init(r.ctx)
	switch {
	case err != nil:
		r.InInit, err = true, r.note(err)
	case r.Soak > 0:
		err = errors.Join(r.soak(g, operations), g.Close())
	default:
		err = r.work(g, operations)
	}
	if err != nil {
		return err
	}
	return checkLeaks(before, r.device != nil)
}

// note puts gompi's first error in the report, and returns any error that no fault explains.
func (r *rank) note(err error) error {
	for class, f := range map[error]fault{pg.ErrPeerLost: kill, pg.ErrMismatch: mismatch, pg.ErrAborted: abort} {
		if errors.Is(err, class) {
			if r.Error == "" {
				r.Noticed, r.Error, r.Class = time.Now(), err.Error(), f
			}
			return nil
		}
	}
	return err
}

func (r *rank) work(g *pg.Group, operations []*operation) error {
	if r.fault == cut { // No rank is to be still in its init.
		if err := pg.Barrier(r.ctx, g); r.note(err) != nil {
			return err
		}
	}
	if err := r.perform(g, operations); err != nil {
		return err
	}
	if r.fault == cut {
		awaitCut(g)
	}
	if r.id == r.culprit && r.fault == kill {
		time.Sleep(time.Hour)
	}
	if r.id == r.culprit && r.fault == abort && r.Error == "" || len(r.strikes) > 0 {
		r.Struck = <-r.strikes
	}
	// After a fault this cannot succeed, so that every rank has an error to show.
	if err := r.note(pg.Barrier(r.ctx, g)); err != nil {
		return err
	}
	if r.device != nil {
		if err := r.calls.Synchronize(); err != nil { // which hangs if it is left parked
			return err
		}
	}
	if r.shrink {
		return r.goOn(g)
	}
	return r.note(g.Close())
}

// perform runs the steps until one fails, and checks every result that is given as good.
func (r *rank) perform(g *pg.Group, operations []*operation) (wrong error) {
	var inFlight []*operation
	for i, o := range operations {
		if time.Sleep(o.delays[r.id]); i == r.at {
			r.strike(g)
		}
		began, used := time.Now(), cpuTime()
		if err := o.begin(r.ctx, g); err != nil {
			wrong = r.note(err)
		} else if o.async {
			inFlight = append(inFlight, o)
		} else {
			wrong = r.note(o.finish(r.ctx))
		}
		if wrong != nil || r.Error != "" {
			break
		}
		if waited := time.Since(began); r.fault == late && i == r.at && waited > lateness*2/3 {
			r.CPU = float64(cpuTime()-used) / float64(waited)
		}
	}
	for _, o := range inFlight {
		wrong = cmp.Or(wrong, r.note(o.finish(r.ctx)))
	}
	return wrong
}

func (r *rank) strike(g *pg.Group) {
	switch {
	case r.fault == mismatch:
		r.Struck = time.Now()
	case r.id != r.culprit:
	case r.fault == kill:
		time.AfterFunc(r.after, die)
	case r.fault == abort:
		time.AfterFunc(r.after, func() {
			began := time.Now()
			g.Abort()
			r.strikes <- began
		})
	case r.fault == stop:
		tell(report{Stopping: true})
		time.AfterFunc(r.after, func() { _ = syscall.Kill(os.Getpid(), syscall.SIGSTOP) })
	case r.fault == cut:
		tell(report{Cutting: true})
	case r.fault == late:
		time.Sleep(lateness)
	}
}

func die() {
	tell(report{Struck: time.Now()})
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
}

// goOn shrinks until an all_reduce works.
func (r *rank) goOn(g *pg.Group) error {
	if r.id == r.second {
		time.AfterFunc(5*r.after, die)
	}
	for {
		shrunk, err := g.Shrink(r.ctx)
		if r.fault == cut && errors.Is(err, pg.ErrPeerLost) {
			r.LeftOut = err.Error()
			return r.note(g.Close())
		} else if err != nil {
			return fmt.Errorf("shrink: %w", err)
		}
		if err = r.note(g.Close()); err != nil {
			return err
		}
		if g = shrunk; r.id == r.second {
			time.Sleep(time.Hour)
		}
		o, err := r.operation(step{size: g.Size(), kind: pg.KindAllReduce, typ: pg.Int32, op: pg.Sum, count: 1000}, g.Rank())
		if err == nil {
			err = o.begin(r.ctx, g)
		}
		if err == nil {
			err = o.finish(r.ctx)
		}
		if err == nil {
			r.Group = g.Ranks()
			return g.Close()
		}
		if err = r.note(err); err != nil {
			return err
		}
	}
}
