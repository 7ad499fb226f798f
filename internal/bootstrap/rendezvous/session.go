// Package rendezvous brings a job's ranks together at a gRPC service inside rank 0.
//
// A rank finds the service (venue.go and search.go, or ticket.go), says hello, and exchanges entries
// with all others a fixed number of times (session.go). The service checks that the ranks agree
// and tells all of them of any failure (meeting.go); it is gone once the job has started
// (server.go).
package rendezvous

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/proto"
)

const (
	// protocol must change whenever anything that ranks send each other does, links included.
	protocol = 4
	// rounds is the number of times that a rank calls Exchange.
	rounds = 3
	// lastWords bounds the wait for the other side to hear of a failure. It leaves a cancelled init
	// time to return within a second.
	lastWords = 600 * time.Millisecond

	maxRequestBytes = 8 << 10
	maxReplyBytes   = config.MaxRanks * maxRequestBytes
)

// A Session is one rank's visit to the rendezvous. It is not safe for concurrent use.
type Session struct {
	// Secret is what admitted the rank. It is empty if its user did; entries are then private.
	Secret []byte
	// Local and Remote are the ends of the connection to rank 0, if that is on another machine.
	Local, Remote netip.Addr

	cfg     config.Config
	began   time.Time
	server  *server // if this rank hosts it
	hint    string  // what may explain a timeout
	ended   bool    // the service needs no word of our leaving
	round   int
	request chan *proto.Request
	reply   chan *proto.Reply // closed when the stream breaks
	broken  error             // why it did
	hangUp  func()
}

// Open finds the rendezvous, which rank 0 starts, and says hello. It waits until ctx ends.
func Open(ctx context.Context, cfg config.Config) (*Session, error) {
	s := &Session{cfg: cfg, began: time.Now()}
	var conn net.Conn
	var err error
	switch {
	case cfg.Ticket != "":
		conn, err = s.reachByTicket(ctx)
	case cfg.Size > 1:
		conn, err = s.reachByAddress(ctx)
	default:
		return s, nil
	}
	if err == nil {
		err = s.attach(conn)
	}
	if err != nil {
		if s.server != nil {
			s.server.meeting.quit(0, &proto.Quit{Reason: printable(fault.Text(err))})
			s.server.await(ctx)
		}
		return nil, err
	}
	return s, nil
}

// attach runs the stream over conn, on goroutines of its own so that no step outlasts a context.
func (s *Session) attach(conn net.Conn) error {
	s.Local, s.Remote = route.Ends(conn)
	auth.SetUserTimeout(conn, s.cfg.Heartbeat)
	conn = forksafe.Conn(conn)
	client, err := clientOn(conn)
	if err != nil {
		_ = conn.Close()
		return fault.New(fault.ErrSystem, "rank %d cannot talk to the rendezvous: %w", s.cfg.Rank, err)
	}
	s.request, s.reply = make(chan *proto.Request, rounds+2), make(chan *proto.Reply, rounds+1)
	s.request <- &proto.Request{Kind: &proto.Request_Hello{Hello: newHello(s.cfg)}}
	go func() {
		defer close(s.reply)
		s.broken = s.stream(client)
	}()
	s.hangUp = func() {
		close(s.request)
		_ = conn.Close()
		_ = client.Close()
		for range s.reply {
		}
	}
	return nil
}

func (s *Session) stream(client *grpc.ClientConn) error {
	stream, err := proto.NewRendezvousClient(client).Join(context.Background(), grpc.MaxCallRecvMsgSize(maxReplyBytes))
	if err != nil {
		return err
	}
	go func() {
		for request := range s.request {
			_ = stream.Send(request) // Recv reports the cause
		}
	}()
	for {
		reply, err := stream.Recv()
		if err != nil {
			return err
		}
		s.reply <- reply
	}
}

// clientOn makes a client that uses conn and no other: gRPC neither resolves, backs off nor proxies.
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

func newHello(cfg config.Config) *proto.Hello {
	hostname, _ := os.Hostname()
	return &proto.Hello{
		Protocol: protocol, Rank: uint32(cfg.Rank), Size: uint32(cfg.Size), Vcis: uint32(cfg.VCIs),
		Transport: string(cfg.Transport), SlotBytes: uint32(cfg.Tuning.SlotBytes), CounterStart: cfg.Tuning.CounterStart,
		Order: string(cfg.Order), Encrypt: cfg.Encrypt, NoPeerAccess: cfg.NoPeerAccess,
		Origin: printable(fmt.Sprintf("pid %d on %s", os.Getpid(), hostname)),
	}
}

// printable makes text fit for a protobuf string in a request.
func printable(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxRequestBytes/2)], "?")
}

// Exchange hands in this rank's entry and returns every rank's. A job starts with three of these.
func (s *Session) Exchange(ctx context.Context, entry *proto.Entry) ([]*proto.Entry, error) {
	if s.request == nil {
		return []*proto.Entry{entry}, nil
	}
	s.request <- &proto.Request{Kind: &proto.Request_Entry{Entry: entry}}
	select {
	case reply := <-s.reply:
		if entries := reply.GetRound().GetEntries(); len(entries) == s.cfg.Size {
			s.round++
			s.ended = s.round == rounds
			return entries, nil
		}
		s.ended = true
		return nil, s.failure(reply.GetFailure())
	case <-ctx.Done():
		return nil, s.giveUp(ctx)
	}
}

func (s *Session) failure(f *proto.Failure) error {
	switch f.GetClass() {
	case proto.Failure_CLASS_MISMATCH:
		return fault.New(fault.ErrMismatch, "rank %d cannot start: %s", s.cfg.Rank, f.GetMessage())
	case proto.Failure_CLASS_TIMEOUT:
		return fault.New(fault.ErrTimeout, "rank %d cannot start: %s%s", s.cfg.Rank, f.GetMessage(), s.hint)
	case proto.Failure_CLASS_PEER_LOST:
		return fault.New(fault.ErrPeerLost, "rank %d cannot start: %s", s.cfg.Rank, f.GetMessage())
	default:
		s.disconnect()
		return fault.New(fault.ErrPeerLost, "rank %d cannot start: rank 0 was lost during init (%s); see its output",
			s.cfg.Rank, status.Convert(s.broken).Message())
	}
}

// giveUp leaves because ctx ended. At a timeout it first learns who was missing.
func (s *Session) giveUp(ctx context.Context) error {
	if !timedOut(ctx) {
		return s.interrupted(ctx, "")
	}
	f := s.quit(&proto.Quit{TimedOut: true, Reason: "after " + s.waited()})
	if f == nil {
		return s.interrupted(ctx, "rank 0 does not answer; it may be stopped")
	}
	if f.GetClass() != proto.Failure_CLASS_TIMEOUT {
		return s.failure(f)
	}
	return fault.New(fault.ErrTimeout, "%s (%w)", fault.Text(s.failure(f)), ctx.Err())
}

// quit tells the service that this rank gives up, and returns its verdict if that comes soon.
func (s *Session) quit(q *proto.Quit) *proto.Failure {
	s.ended = true
	s.request <- &proto.Request{Kind: &proto.Request_Quit{Quit: q}}
	for limit := time.After(lastWords); ; {
		select {
		case reply := <-s.reply:
			if reply.GetRound() == nil {
				return reply.GetFailure()
			}
		case <-limit:
			return nil
		}
	}
}

func timedOut(ctx context.Context) bool { return errors.Is(ctx.Err(), context.DeadlineExceeded) }

func (s *Session) waited() string { return time.Since(s.began).Round(10 * time.Millisecond).String() }

// interrupted is the error for a ctx that ended; why explains a timeout.
func (s *Session) interrupted(ctx context.Context, why string) error {
	if timedOut(ctx) {
		return fault.New(fault.ErrTimeout, "rank %d timed out in init after %s: %s (%w)", s.cfg.Rank, s.waited(), why, ctx.Err())
	}
	return fault.New(fault.ErrAborted, "init of rank %d was cancelled (%w)", s.cfg.Rank, ctx.Err())
}

func (s *Session) disconnect() {
	if s.hangUp != nil {
		s.hangUp()
		s.hangUp = nil
	}
}

// Close ends the visit. If the job has yet to start, cause tells the other ranks why it will not.
// On rank 0 it returns when they have heard the outcome, since the process may exit next.
func (s *Session) Close(ctx context.Context, cause error) {
	if s.hangUp != nil && !s.ended && cause != nil {
		s.quit(&proto.Quit{Reason: printable(fault.Text(cause))})
	}
	s.disconnect()
	if s.server != nil {
		s.server.await(ctx)
	}
}
