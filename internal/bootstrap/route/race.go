package route

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"strings"
	"time"
)

// An Attempt is one way to reach a peer. It must return soon after ctx ends, and its error must
// say what was tried.
type Attempt func(ctx context.Context) (net.Conn, error)

// Tried holds the error of each attempt, in order.
type Tried []error

func (t Tried) Unwrap() []error { return t }

func (t Tried) Error() string {
	texts := make([]string, len(t))
	for i, err := range t {
		texts[i] = err.Error()
	}
	return strings.Join(texts, "; ")
}

// Answered reports whether any attempt behind err failed for a reason other than running out of time.
func Answered(err error) bool {
	if tried, ok := errors.AsType[Tried](err); ok {
		return slices.ContainsFunc(tried, Answered)
	}
	return !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, os.ErrDeadlineExceeded) && !errors.Is(err, context.Canceled)
}

// Race returns the first connection that any attempt makes. Each starts when the one before has
// failed or has had its head start. If all fail the error is a Tried. None outlives the call.
func Race(ctx context.Context, headStart time.Duration, attempts ...Attempt) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var winner net.Conn
	tried := make(Tried, len(attempts))
	results := make(chan net.Conn)
	started, running := 0, 0
	for running > 0 || winner == nil && started < len(attempts) {
		var next <-chan time.Time
		if winner == nil && started < len(attempts) {
			go func(i int) {
				conn, err := attempts[i](ctx)
				tried[i] = err
				results <- conn
			}(started)
			started++
			running++
			next = time.After(headStart)
		}
		select {
		case <-next:
		case conn := <-results:
			running--
			if conn != nil && winner != nil {
				_ = conn.Close()
			} else if conn != nil {
				winner = conn
				cancel()
			}
		}
	}
	if winner == nil {
		return nil, tried
	}
	return winner, nil
}

// Pause sleeps for d, and reports false if ctx ended first.
func Pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
