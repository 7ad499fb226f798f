package rendezvous

import (
	"context"
	"log/slog"
	"math"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/proto"
)

// How long a failed meeting stays open for ranks that have yet to arrive. Those who miss it can
// only time out, but rank 0's own error waits this long.
var linger = map[proto.Failure_Class]time.Duration{
	proto.Failure_CLASS_MISMATCH:  1500 * time.Millisecond,
	proto.Failure_CLASS_PEER_LOST: 300 * time.Millisecond,
}

// A server serves one meeting and then takes itself down.
type server struct {
	proto.UnimplementedRendezvousServer
	log     *slog.Logger
	meeting *meeting
	gate    *auth.Gate
	entrance
	hurry context.CancelFunc // cuts the farewell short
	done  chan struct{}
}

// serve takes over the listeners. The meeting lapses if rank 0 is not there within the timeout.
func serve(cfg config.Config, credentials auth.Credentials, listeners []net.Listener) *server {
	s := &server{log: cfg.Log, done: make(chan struct{})}
	s.entrance = entrance{addr: listeners[0].Addr(), conns: make(chan net.Conn)}
	s.closed, s.close = context.WithCancel(context.Background())
	s.gate = auth.NewGate(credentials, cfg.Log, func(conn net.Conn) {
		auth.SetUserTimeout(conn, cfg.Heartbeat)
		s.enter(conn)
	})
	s.meeting = newMeeting(s.gate.Close)
	for _, l := range listeners {
		cfg.Log.Debug("rendezvous is listening", "address", l.Addr())
		s.gate.Guard(l)
	}
	var patient context.Context
	patient, s.hurry = context.WithCancel(context.Background())
	go s.run(patient, cfg)
	return s
}

func (s *server) run(patient context.Context, cfg config.Config) {
	defer close(s.done)
	service := grpc.NewServer(grpc.MaxRecvMsgSize(maxRequestBytes), grpc.MaxConcurrentStreams(1),
		grpc.ConnectionTimeout(math.MaxInt32*time.Second), grpc.WaitForHandlers(true))
	proto.RegisterRendezvousServer(service, s)
	var serving sync.WaitGroup
	serving.Go(func() { _ = service.Serve(&s.entrance) })

	lapse := time.AfterFunc(cfg.Timeout, s.meeting.lapse)
	<-s.meeting.decided
	lapse.Stop()

	farewell := cfg.Heartbeat
	if failure := s.meeting.failure; failure != nil {
		select {
		case <-s.meeting.full:
		case <-patient.Done():
		case <-time.After(linger[failure.GetClass()]):
		}
		s.meeting.closeDoor()
		farewell = lastWords
	}

	// Ranks hang up once they have their last reply, and each call of enter lasts until then.
	var cutOff sync.WaitGroup
	cutOff.Go(func() {
		route.Pause(patient, max(farewell-lastWords, 0))
		route.Pause(s.closed, lastWords)
		s.close()
	})
	s.gate.Wait()
	s.close()
	s.hurry()
	cutOff.Wait()
	service.Stop()
	serving.Wait()
}

// await waits until the server is gone, and hurries it when ctx ends.
func (s *server) await(ctx context.Context) {
	defer context.AfterFunc(ctx, s.hurry)()
	<-s.done
}

// Join serves one rank until it hangs up.
func (s *server) Join(stream proto.Rendezvous_JoinServer) error {
	request, err := stream.Recv()
	if err != nil {
		return err
	}
	hello := request.GetHello()
	if hello == nil {
		return status.Error(codes.InvalidArgument, "the first request must be a hello")
	}
	g, seated := s.meeting.arrive(hello)
	s.log.Debug("arrived at the rendezvous", "rank", hello.GetRank(), "from", hello.GetOrigin())
	if seated {
		go s.listen(hello.GetRank(), stream)
	}
	for {
		select {
		case r := <-g.replies:
			if err := r.send(stream); err != nil {
				return err
			}
		case <-stream.Context().Done():
			return nil
		}
	}
}

func (s *server) listen(rank uint32, stream proto.Rendezvous_JoinServer) {
	for {
		request, err := stream.Recv()
		if err != nil || request.GetEntry() == nil {
			s.meeting.quit(rank, request.GetQuit())
			return
		}
		s.meeting.handIn(rank, request.GetEntry())
	}
}

// A reply is encoded once for all ranks, or rank 0's memory would grow with their square.
type reply struct {
	message *proto.Reply
	once    sync.Once
	encoded grpc.PreparedMsg
	err     error
}

func failureReply(f *proto.Failure) *reply {
	return &reply{message: &proto.Reply{Kind: &proto.Reply_Failure{Failure: f}}}
}

func (r *reply) send(stream grpc.ServerStream) error {
	r.once.Do(func() { r.err = r.encoded.Encode(stream, r.message) })
	if r.err != nil {
		return r.err
	}
	return stream.SendMsg(&r.encoded)
}

// entrance is the net.Listener through which gRPC gets the connections that the gate admits.
type entrance struct {
	addr   net.Addr
	conns  chan net.Conn
	closed context.Context
	close  context.CancelFunc
}

// enter lends conn to gRPC, and returns when either gRPC or the entrance closes.
func (e *entrance) enter(conn net.Conn) {
	lent, returned := context.WithCancel(e.closed)
	watched := &watchedConn{forksafe.Conn(conn), returned}
	select {
	case e.conns <- watched:
		<-lent.Done()
	case <-lent.Done():
	}
	_ = watched.Close()
}

func (e *entrance) Accept() (net.Conn, error) {
	select {
	case conn := <-e.conns:
		return conn, nil
	case <-e.closed.Done():
		return nil, net.ErrClosed
	}
}

func (e *entrance) Addr() net.Addr { return e.addr }

func (e *entrance) Close() error {
	e.close()
	return nil
}

type watchedConn struct {
	net.Conn
	closed func()
}

func (c *watchedConn) Close() error {
	defer c.closed()
	return c.Conn.Close()
}
