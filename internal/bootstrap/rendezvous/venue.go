package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

const (
	// ports is how many, from MASTER_PORT up, rank 0 may take: torchrun holds MASTER_PORT itself.
	ports = 8

	secretRemedy = "a job on several hosts needs a secret: set GOMPI_SECRET to the same random " +
		"string on every rank, such as the output of `openssl rand -hex 32`"
)

var (
	errTaken    = errors.New("the rendezvous has a host already")
	errEnded    = errors.New("the meeting failed before rank 0 got in")
	errNoSecret = errors.New("another host cannot be joined without a secret")
	errListen   = errors.New("cannot listen")
)

// A venue is where the environment says that rank 0 is: at a Unix socket for the ranks on its
// machine, and at a TCP port for the rest.
type venue struct {
	config.Config
	credentials auth.Credentials
	socket      string
	oneHost     bool
	master      lookup
}

func newVenue(cfg config.Config) (*venue, error) {
	v := &venue{
		Config:      cfg,
		credentials: auth.Credentials{ID: auth.NamedID(fmt.Sprint("port ", cfg.Port)), Key: []byte(cfg.Secret)},
		socket:      auth.NamedID(fmt.Sprint("port ", cfg.Port, " of ", cfg.Launch.ID)).Socket(),
		oneHost:     cfg.Launch.OneHost || route.IsLoopback(cfg.Address) || cfg.Address == "" && !cfg.Launch.SeveralHosts,
	}
	switch {
	case !v.oneHost && cfg.Address == "":
		return nil, fault.Argumentf("the job spans several hosts but MASTER_ADDR is not set: set it to rank 0's host, " +
			"MASTER_PORT to a free port there, and GOMPI_SECRET to a random string, on every rank")
	case cfg.Port == 0 && (cfg.Launch.ID == "" || !v.oneHost):
		return nil, fault.Argumentf("MASTER_PORT is not set: set it to the same free port on every rank")
	case !v.oneHost && cfg.Secret == "" && cfg.Launch.SeveralHosts:
		return nil, fault.Argumentf("rank %d cannot start: %s", cfg.Rank, secretRemedy)
	}
	return v, nil
}

func (s *Session) reachByAddress(ctx context.Context) (net.Conn, error) {
	v, err := newVenue(s.cfg)
	if err != nil {
		return nil, err
	}
	s.Secret = v.credentials.Key
	if !v.oneHost && v.Secret == "" {
		s.hint = ". Only ranks on rank 0's host could join, since " + secretRemedy
	}
	var conn net.Conn
	switch {
	case v.Rank == 0:
		conn, err = v.poll(ctx, func(ctx context.Context) (net.Conn, error) { return s.hostAndDial(ctx, v) })
	case v.oneHost:
		conn, err = v.poll(ctx, v.dialLocal)
	case route.IsOwnName(v.Address):
		// Looking up a name that maps to nothing can be slow, and two hosts can share a name.
		conn, err = v.pollAll(ctx, v.dialLocal, v.dialAddress)
	default:
		conn, err = v.poll(ctx, v.dialAddress)
	}
	switch {
	case err == nil:
		return conn, nil
	case errors.Is(err, errEnded):
		s.server.await(ctx)
		return nil, s.failure(s.server.meeting.failure)
	case ctx.Err() != nil:
		return nil, s.interrupted(ctx, fmt.Sprintf("rank 0 never arrived at %s; check that it was started. Tried %v", v, err))
	case errors.Is(err, auth.ErrRejected), errors.Is(err, auth.ErrUser):
		return nil, fault.Argumentf("rank %d was not admitted at %s (%w): all ranks need the same GOMPI_SECRET, "+
			"or none and the same user, and each job needs a MASTER_PORT of its own", v.Rank, v, err)
	case errors.Is(err, errNoSecret):
		return nil, fault.Argumentf("rank %d cannot start: MASTER_ADDR (%s) is another host, and %s", v.Rank, v.Address, secretRemedy)
	}
	return nil, fault.New(fault.ErrSystem, "rank %d cannot use the rendezvous at %s: %w", v.Rank, v, err)
}

func (v *venue) String() string {
	if v.Port == 0 {
		return "the socket of " + v.Launch.ID
	}
	return fmt.Sprintf("MASTER_ADDR=%s MASTER_PORT=%d", v.Address, v.Port)
}

// hostAndDial is rank 0's way in. If the socket is taken, calling there tells a second rank 0
// from another job.
func (s *Session) hostAndDial(ctx context.Context, v *venue) (conn net.Conn, err error) {
	if s.server == nil {
		if s.server, err = v.host(); err != nil && !errors.Is(err, errTaken) {
			return nil, err
		}
	}
	if conn, err = v.dialLocal(ctx); s.server != nil && auth.Absent(err) {
		return nil, errEnded
	}
	return conn, err
}

// host starts the service, and opens it to other machines only if there may be some.
func (v *venue) host() (*server, error) {
	local, err := auth.Listen("unix", v.socket, v.Heartbeat)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, errTaken
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", errListen, err)
	}
	if v.oneHost || v.Secret == "" {
		return serve(v.Config, v.credentials, []net.Listener{local}), nil
	}
	var tried route.Tried
	for _, port := range v.ports() {
		remote, err := auth.Listen("tcp", ":"+strconv.Itoa(port), v.Heartbeat)
		if err == nil {
			return serve(v.Config, v.credentials, []net.Listener{local, remote}), nil
		}
		if tried = append(tried, err); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	_ = local.Close()
	return nil, fmt.Errorf("%w; choose another MASTER_PORT: %w", errListen, tried)
}

func (v *venue) ports() (all []int) {
	for port := v.Port; port < v.Port+ports && port <= 65535; port++ {
		all = append(all, port)
	}
	return all
}
