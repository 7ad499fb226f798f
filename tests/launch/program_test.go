// Package launch starts one small program in every way that users start theirs.
package launch

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gompi/gompi/pg"
)

// The test binary is also the program; this variable says what it does.
const modeVariable = "LAUNCH_TEST_MODE"

func TestMain(m *testing.M) {
	mode := os.Getenv(modeVariable)
	if mode == "" {
		_ = flag.Set("test.parallel", "4") // The jobs mostly wait.
		os.Exit(m.Run())
	}
	if err := program(context.Background(), mode); err != nil {
		fmt.Printf("failed (stale ticket: %v): %v\n", errors.Is(err, pg.ErrStaleTicket), err)
		os.Exit(1)
	}
}

func program(ctx context.Context, mode string) error {
	if mode == "web" || mode == "mute" {
		return squat(mode)
	}
	if mode == "flows" {
		return dialFlows(ctx)
	}
	options, err := ticketOption()
	if err != nil {
		return err
	}
	start := pg.Init
	if mode == "join" {
		start = pg.JoinGroup
	}
	g, err := start(ctx, options...)
	if err != nil {
		return err
	}
	if mode == "join" {
		return survive(ctx, g)
	}
	if _, err := sum(ctx, g, false); err != nil {
		return err
	}
	switch mode {
	case "survive":
		return survive(ctx, g)
	case "fail once":
		if os.Getenv("TORCHELASTIC_RESTART_COUNT") == "0" {
			return errors.New("on purpose")
		}
	case "abort":
		fmt.Println("running")
		if g.Rank() != 0 {
			_, err := sum(ctx, g, false)
			return err
		}
		_, _ = io.Copy(io.Discard, os.Stdin)
		g.Abort()
	case "large":
		if err := sumLarge(ctx, g); err != nil {
			return err
		}
	case "many groups":
		if err := makeGroups(ctx, g); err != nil {
			return err
		}
	case "busy", "idle":
		if err := runUntilInputEnds(ctx, g, mode == "idle" && g.Rank() != 0); err != nil {
			return err
		}
	}
	if err := g.Close(); err != nil {
		return err
	}
	fmt.Printf("rank %d of %d finished\n", g.Rank(), g.Size())
	return nil
}

// makeGroups waits for its input to end, and then keeps several groups open at once.
func makeGroups(ctx context.Context, g *pg.Group) error {
	fmt.Println("running")
	_, _ = io.Copy(io.Discard, os.Stdin)
	for range 8 {
		group, err := g.NewGroup(ctx, []int{0, 1})
		if err != nil {
			return err
		}
		defer func() { _ = group.Close() }()
		if _, err := sum(ctx, group, false); err != nil {
			return err
		}
	}
	return nil
}

// ticketOption makes a ticket on rank 0 and prints it, or takes the one given.
func ticketOption() ([]pg.Option, error) {
	ticket := os.Getenv("LAUNCH_TEST_TICKET")
	if ticket == "new" {
		var err error
		if ticket, err = pg.NewTicket(); err != nil {
			return nil, err
		}
		fmt.Println("ticket", ticket)
	}
	if ticket == "" {
		return nil, nil
	}
	return []pg.Option{pg.WithTicket(ticket)}, nil
}

// sum checks one all-reduce, and reports whether any rank wants to stop.
func sum(ctx context.Context, g *pg.Group, stop bool) (bool, error) {
	xs := make([]int64, 1000)
	for i := range xs {
		xs[i] = int64(i * (g.Rank() + 1))
	}
	if stop {
		xs[0] = 1
	}
	if err := pg.AllReduce(ctx, g, xs, pg.Sum); err != nil {
		return false, err
	}
	for i := 1; i < len(xs); i++ {
		if want := int64(i * g.Size() * (g.Size() + 1) / 2); xs[i] != want {
			return false, fmt.Errorf("element %d is %d, want %d", i, xs[i], want)
		}
	}
	return xs[0] > 0, nil
}

// runUntilInputEnds repeats sum. An idle rank keeps the others waiting, with nothing in flight.
func runUntilInputEnds(ctx context.Context, g *pg.Group, idle bool) error {
	fmt.Println("running")
	var ended atomic.Bool
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		ended.Store(true)
	}()
	for {
		time.Sleep(5 * time.Millisecond)
		if idle && !ended.Load() {
			continue
		}
		if stop, err := sum(ctx, g, ended.Load()); stop || err != nil {
			return err
		}
	}
}

// squat is some other program on MASTER_PORT.
func squat(mode string) error {
	l, err := net.Listen("tcp", ":"+os.Getenv("MASTER_PORT"))
	if err != nil {
		return err
	}
	defer func() { _ = l.Close() }()
	if mode == "web" {
		go func() { _ = http.Serve(l, nil) }()
	}
	fmt.Println("running")
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}
