// Package rendezvous brings a job's ranks together at a gRPC service inside rank 0.
//
// A rank finds the service by address (endpoint.go and search.go) or by ticket (ticket.go), says
// hello, and exchanges entries with all other ranks a fixed number of times (session.go). The
// service checks that the ranks agree (hello.go) and tells all of them of any failure
// (coordinator.go). It shuts down once the job has started (server.go).
//
// A group that grows receives newcomers (admission.go, apply.go), and hands them a ticket.
package rendezvous

import (
	"context"
	"net"
	"net/netip"
	"strings"
	"time"

	"google.golang.org/grpc"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/proto"
)

const (
	// protocol must change whenever anything that ranks send each other does, links included.
	protocol = 7
	// rounds is the number of times that a rank calls Exchange.
	rounds = 3
	// noticeTime bounds the wait for the other side to hear of a failure. It leaves a cancelled init
	// time to return within a second.
	noticeTime = 600 * time.Millisecond

	maxRequestBytes = 8 << 10
	maxReplyBytes   = config.MaxRanks * maxRequestBytes
)

// A Session is one rank's connection to the rendezvous. It is not safe for concurrent use.
type Session struct {
	// Secret is what admitted the rank. If it is empty, the rank was admitted as the same user on the
	// same machine, so nobody else can read the entries.
	Secret []byte
	// Local and Remote are the ends of the connection to rank 0, if that is on another machine.
	Local, Remote netip.Addr

	cfg     config.Config
	began   time.Time
	server  *server // It is nil unless this rank hosts the rendezvous.
	hint    string  // It is added to the error after a timeout.
	ended   bool    // The service need not be told that this rank leaves.
	round   int
	request chan *proto.Request
	reply   chan *proto.Reply // It is closed when the stream breaks.
	broken  error             // It says why the stream broke.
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
			s.server.coordinator.quit(uint32(cfg.Rank), &proto.Quit{Reason: printable(fault.Text(err))})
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
	conn = track(conn, func() {})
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
			_ = stream.Send(request) // If this fails, Recv reports the cause.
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

// printable makes text fit for a protobuf string in a request.
func printable(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxRequestBytes/2)], "?")
}

// Exchange sends this rank's entry and returns every rank's. A job starts with three of these.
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

func (s *Session) disconnect() {
	if s.hangUp != nil {
		s.hangUp()
		s.hangUp = nil
	}
}

// Close ends the session. If the job has yet to start, cause tells the other ranks why it will not.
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
