package rendezvous

import (
	"context"
	"fmt"
	"net"
	"os"
	"syscall"
	"testing"

	"github.com/gompi/gompi/internal/bootstrap/route"
)

func TestPollReportsTheLastAttemptThatLearntSomething(t *testing.T) {
	first := route.Tried{syscall.ECONNREFUSED, context.Canceled}
	late := fmt.Errorf("10.0.0.1:1: %w", os.ErrDeadlineExceeded)
	further := route.Tried{late, route.Tried{syscall.EHOSTUNREACH}}
	for _, c := range []struct{ second, want error }{
		{context.DeadlineExceeded, first},
		{route.Tried{late}, first},
		{route.Tried{context.DeadlineExceeded, route.Tried{late, context.Canceled}}, first},
		{further, further},
	} {
		ctx, cancel := context.WithCancel(t.Context())
		attempts := 0
		_, err := new(endpoint).poll(ctx, func(context.Context) (net.Conn, error) {
			if attempts++; attempts == 1 {
				return nil, first
			}
			cancel()
			return nil, c.second
		})
		cancel()
		if err.Error() != c.want.Error() {
			t.Errorf("after %q the error is %q, want %q", c.second, err, c.want)
		}
	}
}
