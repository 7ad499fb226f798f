package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"syscall"

	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

// hostAndDial starts the service and connects to it. If the socket is taken, connecting to it
// shows whether its owner is a second rank 0 of this job or belongs to another job.
func (s *Session) hostAndDial(ctx context.Context, e *endpoint) (conn net.Conn, err error) {
	if s.server == nil {
		if s.server, err = e.host(); err != nil && !errors.Is(err, errTaken) {
			return nil, err
		}
	}
	if conn, err = e.dialLocal(ctx); s.server != nil && auth.Absent(err) {
		return nil, errEnded
	}
	return conn, err
}

func (e *endpoint) host() (*server, error) {
	listeners, err := e.listen()
	if err != nil {
		return nil, err
	}
	return serve(e.Config, e.credentials, listeners), nil
}

// listen opens the endpoint, and to other machines only if there may be some.
func (e *endpoint) listen() ([]net.Listener, error) {
	local, err := auth.Listen("unix", e.socket, e.Heartbeat)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, errTaken
	} else if err != nil {
		return nil, fmt.Errorf("%w: %w", errListen, err)
	}
	if !e.listensOnTCP() {
		return []net.Listener{local}, nil
	}
	var tried route.Tried
	for _, port := range e.ports() {
		remote, err := auth.Listen("tcp", ":"+strconv.Itoa(port), e.Heartbeat)
		if err == nil {
			return []net.Listener{local, remote}, nil
		}
		if tried = append(tried, err); !errors.Is(err, syscall.EADDRINUSE) {
			break
		}
	}
	_ = local.Close()
	if route.Shortage(tried) {
		return nil, fmt.Errorf("%w: %w", errListen, tried)
	}
	return nil, fmt.Errorf("%w; choose another MASTER_PORT: %w", errListen, tried)
}

func (e *endpoint) ports() (all []int) {
	for port := e.Port; port < e.Port+ports && port <= 65535; port++ {
		all = append(all, port)
	}
	return all
}
