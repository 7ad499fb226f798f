package rendezvous

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"sync"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

var errDismissed = fault.New(fault.ErrPeerLost, "the group stopped waiting for newcomers")

// Applicant is a newcomer's side of its connection to an Admission.
type Applicant struct {
	Invitation
	// Context ends when the group hangs up without a welcome.
	Context context.Context

	welcomed chan struct{}
	hangUp   func()
}

// Apply waits, until ctx ends, for a group to invite this process. It asks for cfg.Rank as its
// number, unless cfg.Size is 0. After ErrPeerLost it is worth another try.
func Apply(ctx context.Context, cfg config.Config) (*Applicant, error) {
	conn, err := reachAdmission(ctx, cfg)
	if err != nil {
		return nil, err
	}
	forget, stop := forksafe.Hold(auth.Socket(conn)), context.AfterFunc(ctx, func() { _ = conn.Close() })
	attempt, giveUp := context.WithCancelCause(ctx)
	var reading sync.WaitGroup
	a := &Applicant{Context: attempt, welcomed: make(chan struct{}), hangUp: func() {
		stop()
		forget()
		_ = conn.Close()
		reading.Wait()
		giveUp(nil)
	}}
	applied := application{Hello: newHello(cfg), Number: cfg.Rank}
	if cfg.Size == 0 {
		applied.Number = -1
	}
	var first verdict
	verdicts := json.NewDecoder(io.LimitReader(conn, maxReplyBytes))
	if json.NewEncoder(conn).Encode(applied) != nil || verdicts.Decode(&first) != nil || first.Invitation == nil {
		if a.Close(); first.Refusal != "" {
			return nil, fault.New(fault.ErrMismatch, "this process cannot join the group: %s", first.Refusal)
		}
		return nil, errDismissed
	}
	a.Invitation = *first.Invitation
	reading.Go(func() {
		var second verdict
		if _ = verdicts.Decode(&second); second.Welcome {
			close(a.welcomed)
		} else {
			giveUp(errDismissed)
		}
	})
	return a, nil
}

func reachAdmission(ctx context.Context, cfg config.Config) (net.Conn, error) {
	e, err := admissionEndpoint(cfg)
	if err != nil {
		return nil, err
	}
	conn, err := e.search(ctx)
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, auth.ErrRejected), errors.Is(err, auth.ErrUser):
		return nil, fault.Argumentf("this process was not admitted at %s (%w): a newcomer needs the group's GOMPI_SECRET, or none and the same user", e, err)
	case errors.Is(err, errNoSecret):
		return nil, fault.Argumentf("this process cannot join: MASTER_ADDR (%s) is another host, and %s", e.Address, secretRemedy)
	case final(err):
		return nil, fault.New(fault.ErrSystem, "this process cannot reach the group at %s: %w", e, route.Advise(err))
	}
	return nil, fault.New(fault.ErrPeerLost, "no group is growing at %s. Tried %v", e, err)
}

// AwaitWelcome waits until all of the old group have the new one.
func (a *Applicant) AwaitWelcome() error {
	select {
	case <-a.welcomed:
		return nil
	case <-a.Context.Done():
		return errDismissed
	}
}

// Close hangs up.
func (a *Applicant) Close() { a.hangUp() }
