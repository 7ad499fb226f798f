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

	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/proto"
)

// linger is how long a failed rendezvous stays open for ranks that have yet to arrive. Those that
// come later can only time out, but rank 0's own error is delayed by this much.
var linger = map[proto.Failure_Class]time.Duration{
	proto.Failure_CLASS_MISMATCH:  1500 * time.Millisecond,
	proto.Failure_CLASS_SYSTEM:    1500 * time.Millisecond,
	proto.Failure_CLASS_PEER_LOST: 300 * time.Millisecond,
}

// A server serves the start of one job and then shuts down.
type server struct {
	proto.UnimplementedRendezvousServer
	log         *slog.Logger
	coordinator *coordinator
	acceptor    *auth.Acceptor
	handoff
	hurry context.CancelFunc // It shortens the wait for the ranks to hang up.
	done  chan struct{}
}

// serve takes over the listeners. The rendezvous expires if rank 0 is not there within the timeout.
func serve(cfg config.Config, credentials auth.Credentials, listeners []net.Listener) *server {
	s := &server{log: cfg.Log, done: make(chan struct{})}
	s.handoff = handoff{addr: listeners[0].Addr(), conns: make(chan net.Conn)}
	s.closed, s.close = context.WithCancel(context.Background())
	s.acceptor = auth.NewAcceptor(auth.AcceptorConfig{
		Credentials: credentials, Log: cfg.Log,
		// A rank that disagrees on encryption gets as far as its hello, so that all ranks learn of it.
		TLS: auth.TLSOptional,
		Admit: func(conn net.Conn) {
			auth.SetUserTimeout(conn, cfg.Heartbeat)
			s.pass(conn)
		},
		Exhausted: func(cause error) { s.coordinator.exhausted(cause) },
	})
	s.coordinator = newCoordinator(s.acceptor.Close)
	for _, l := range listeners {
		cfg.Log.Debug("rendezvous is listening", "address", l.Addr())
		s.acceptor.Serve(l)
	}
	var unhurried context.Context
	unhurried, s.hurry = context.WithCancel(context.Background())
	go s.run(unhurried, cfg)
	return s
}

func (s *server) run(unhurried context.Context, cfg config.Config) {
	defer close(s.done)
	service := grpc.NewServer(grpc.MaxRecvMsgSize(maxRequestBytes), grpc.MaxConcurrentStreams(1),
		grpc.ConnectionTimeout(math.MaxInt32*time.Second), grpc.WaitForHandlers(true))
	proto.RegisterRendezvousServer(service, s)
	var serving sync.WaitGroup
	serving.Go(func() { _ = service.Serve(&s.handoff) })

	expiry := time.AfterFunc(cfg.Timeout, func() { s.coordinator.expire(cfg.TimeoutSetting()) })
	<-s.coordinator.decided
	expiry.Stop()

	drainTime := cfg.Heartbeat
	if failure := s.coordinator.failure; failure != nil {
		select {
		case <-s.coordinator.full:
		case <-unhurried.Done():
		case <-time.After(linger[failure.GetClass()]):
		}
		s.coordinator.stopAccepting()
		drainTime = noticeTime
	}

	// Ranks hang up once they have their last reply, and each call of pass lasts until then.
	var cutOff sync.WaitGroup
	cutOff.Go(func() {
		route.Pause(unhurried, max(drainTime-noticeTime, 0))
		route.Pause(s.closed, noticeTime)
		s.close()
	})
	s.acceptor.Wait()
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
	p, registered := s.coordinator.register(hello)
	s.log.Debug("arrived at the rendezvous", "rank", hello.GetRank(), "from", hello.GetOrigin())
	if registered {
		go s.listen(hello.GetRank(), stream)
	}
	for {
		select {
		case r := <-p.replies:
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
			s.coordinator.quit(rank, request.GetQuit())
			return
		}
		s.coordinator.submit(rank, request.GetEntry())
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
