package rendezvous

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

const (
	// Rank 0 may take any of this many ports from MASTER_PORT up, since torchrun holds MASTER_PORT itself.
	ports = 8

	localOnly    = "Only ranks on rank 0's host could join"
	secretRemedy = "a job on several hosts needs a secret: set GOMPI_SECRET to the same random " +
		"string on every rank, such as the output of `openssl rand -hex 32`"
)

var (
	errTaken    = errors.New("the rendezvous has a host already")
	errEnded    = errors.New("the rendezvous failed before rank 0 connected to it")
	errNoSecret = errors.New("another host cannot be joined without a secret")
	errListen   = errors.New("cannot listen")
)

// An endpoint is where the environment says that rank 0 is: at a Unix socket for the ranks on its
// machine, and at a TCP port for the rest.
type endpoint struct {
	config.Config
	credentials auth.Credentials
	socket      string
	oneHost     bool // This rank looks for rank 0 only on its own machine.
	master      lookup
}

func newEndpoint(cfg config.Config) (*endpoint, error) {
	e := &endpoint{
		Config:      cfg,
		credentials: auth.Credentials{ID: auth.NamedID(fmt.Sprint("port ", cfg.Port)), Key: []byte(cfg.Secret)},
		socket:      auth.NamedID(fmt.Sprint("port ", cfg.Port, " of ", cfg.Launch.ID)).Socket(),
		oneHost:     cfg.Launch.OneHost || route.IsLoopback(cfg.Address) || cfg.Address == "" && !cfg.Launch.SeveralHosts,
	}
	switch {
	case !e.oneHost && cfg.Address == "":
		return nil, fault.Argumentf("the job spans several hosts but MASTER_ADDR is not set: set it to rank 0's host, " +
			"MASTER_PORT to a free port there, and GOMPI_SECRET to a random string, on every rank")
	case cfg.Port == 0 && (cfg.Launch.ID == "" || !e.oneHost):
		return nil, fault.Argumentf("MASTER_PORT is not set: set it to the same free port on every rank")
	case !e.oneHost && cfg.Secret == "" && cfg.Launch.SeveralHosts:
		return nil, fault.Argumentf("rank %d cannot start: %s", cfg.Rank, secretRemedy)
	}
	return e, nil
}

func (s *Session) reachByAddress(ctx context.Context) (net.Conn, error) {
	e, err := newEndpoint(s.cfg)
	if err != nil {
		return nil, err
	}
	s.Secret = e.credentials.Key
	s.hint = e.whyLocalOnly()
	var conn net.Conn
	if e.Rank == 0 {
		conn, err = e.poll(ctx, func(ctx context.Context) (net.Conn, error) { return s.hostAndDial(ctx, e) })
	} else {
		conn, err = e.search(ctx)
	}
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, errEnded):
		s.server.await(ctx)
		return nil, s.failure(s.server.coordinator.failure)
	case ctx.Err() != nil && !route.Shortage(err):
		return nil, s.interrupted(ctx, fmt.Sprintf("rank 0 never arrived at %s; check that it was started%s, or raise %s. Tried %v",
			e, e.whatElseToCheck(), s.timeoutSetting(ctx), err))
	case errors.Is(err, auth.ErrRejected), errors.Is(err, auth.ErrUser):
		return nil, fault.Argumentf("rank %d was not admitted at %s (%w): all ranks need the same GOMPI_SECRET, "+
			"or none and the same user, and each job needs a MASTER_PORT of its own", e.Rank, e, err)
	case errors.Is(err, errNoSecret):
		return nil, fault.Argumentf("rank %d cannot start: MASTER_ADDR (%s) is another host, and %s", e.Rank, e.Address, secretRemedy)
	}
	return nil, fault.New(fault.ErrSystem, "rank %d cannot use the rendezvous at %s: %w", e.Rank, e, route.Advise(err))
}

// listensOnTCP reports whether rank 0 opens the rendezvous to other hosts. A loopback address does
// not prevent that if the launcher has started ranks on other hosts, which may have a real address.
func (e *endpoint) listensOnTCP() bool {
	return e.Secret != "" && e.Port != 0 && (!e.oneHost || e.Launch.SeveralHosts)
}

// whyLocalOnly explains, as the end of a timeout's message, why no other host could connect.
func (e *endpoint) whyLocalOnly() string {
	switch {
	case e.Launch.OneHost || !e.oneHost && e.Secret != "":
		return ""
	case !e.oneHost:
		return ". " + localOnly + ", since " + secretRemedy
	case e.listensOnTCP():
		return fmt.Sprintf(". On other hosts MASTER_ADDR must be an address of rank 0's host, and not %s as it is here", e.Address)
	}
	return loopbackHint(e.Address)
}

// loopbackHint is for a rendezvous that an empty or loopback address has closed to other hosts.
func loopbackHint(address string) string {
	return fmt.Sprintf(". %s, since MASTER_ADDR is %s there: for several hosts, set it on every rank to an address "+
		"that the others can reach", localOnly, cmp.Or(address, "not set"))
}

// whatElseToCheck names the mistake, besides a missing rank 0, that would keep this rank from it.
func (e *endpoint) whatElseToCheck() string {
	switch {
	case e.Launch.OneHost:
		return ""
	case e.oneHost:
		return " on this host, the only one that this MASTER_ADDR leads to"
	}
	return " with this MASTER_ADDR and not a loopback one such as localhost"
}

func (e *endpoint) String() string {
	if e.Port == 0 {
		return "the socket of " + e.Launch.ID
	}
	return fmt.Sprintf("MASTER_ADDR=%s MASTER_PORT=%d", e.Address, e.Port)
}
