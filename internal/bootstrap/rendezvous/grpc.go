package rendezvous

import (
	"context"
	"math"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/auth"
)

// clientOn makes a client that uses conn and no other: gRPC neither resolves, backs off nor proxies.
// It needs no credentials, since conn is already authenticated and, if asked for, encrypted.
func clientOn(conn net.Conn) (*grpc.ClientConn, error) {
	unused := make(chan net.Conn, 1)
	unused <- conn
	return grpc.NewClient("passthrough:///rendezvous",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithNoProxy(),
		grpc.WithDisableRetry(),
		grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: math.MaxInt32 * time.Second}),
		grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			select {
			case conn := <-unused:
				return conn, nil
			default:
				return nil, net.ErrClosed
			}
		}))
}

// A handoff is the net.Listener through which gRPC gets the connections that have proved the key.
type handoff struct {
	addr   net.Addr
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

// pass gives conn to gRPC, and returns when gRPC closes conn or the handoff is closed.
func (h *handoff) pass(conn net.Conn) {
	inUse, finish := context.WithCancel(h.closed)
	conn = track(conn, finish)
	select {
	case h.conns <- conn:
		<-inUse.Done()
	case <-inUse.Done():
	}
	_ = conn.Close()
}

func (h *handoff) Accept() (net.Conn, error) {
	select {
	case conn := <-h.conns:
		return conn, nil
	case <-h.closed.Done():
		return nil, net.ErrClosed
	}
}

func (h *handoff) Addr() net.Addr { return h.addr }

func (h *handoff) Close() error {
	h.close()
	return nil
}

// track keeps conn from forked children until the result is closed, and then calls closed.
func track(conn net.Conn, closed func()) net.Conn {
	return &trackedConn{conn, forksafe.Conn(auth.Socket(conn)), closed}
}

type trackedConn struct {
	net.Conn
	socket net.Conn
	closed func()
}

func (c *trackedConn) Close() error {
	defer c.closed()
	return c.socket.Close()
}
