package rendezvous

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/status"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/proto"
)

// failure makes an error of what the service reported. If f is nil, the stream broke.
func (s *Session) failure(f *proto.Failure) error {
	switch f.GetClass() {
	case proto.Failure_CLASS_MISMATCH:
		return fault.New(fault.ErrMismatch, "rank %d cannot start: %s", s.cfg.Rank, f.GetMessage())
	case proto.Failure_CLASS_TIMEOUT:
		return fault.New(fault.ErrTimeout, "rank %d cannot start: %s%s", s.cfg.Rank, f.GetMessage(), s.hint)
	case proto.Failure_CLASS_PEER_LOST:
		return fault.New(fault.ErrPeerLost, "rank %d cannot start: %s", s.cfg.Rank, f.GetMessage())
	case proto.Failure_CLASS_SYSTEM:
		return fault.New(fault.ErrSystem, "rank %d cannot start: %s", s.cfg.Rank, f.GetMessage())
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
	f := s.quit(&proto.Quit{TimedOut: true, Reason: "after " + s.waited(), TimeoutSetting: s.timeoutSetting(ctx)})
	if f == nil {
		return s.interrupted(ctx, "rank 0 does not answer; it may be stopped")
	}
	if f.GetClass() != proto.Failure_CLASS_TIMEOUT {
		return s.failure(f)
	}
	return fault.New(fault.ErrTimeout, "%s (%w)", fault.Text(s.failure(f)), ctx.Err())
}

// quit tells the service that this rank gives up, and returns the service's answer if that comes soon.
func (s *Session) quit(q *proto.Quit) *proto.Failure {
	s.ended = true
	s.request <- &proto.Request{Kind: &proto.Request_Quit{Quit: q}}
	for limit := time.After(noticeTime); ; {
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

// errTimeout is the cause of a context from WithTimeout.
var errTimeout = errors.New("the timeout has passed")

// WithTimeout bounds ctx by the timeout of cfg, in a way that a Session can tell from a deadline
// that ctx already has.
func WithTimeout(ctx context.Context, cfg config.Config) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, cfg.Timeout, errTimeout)
}

// timeoutSetting names what gave ctx the deadline that has passed.
func (s *Session) timeoutSetting(ctx context.Context) string {
	if errors.Is(context.Cause(ctx), errTimeout) {
		return s.cfg.TimeoutSetting()
	}
	return "the deadline of the context given to Init"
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
