package mesh

import (
	"context"
	"errors"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/testkit/expect"
)

func onEachTransport(t *testing.T, test func(*testing.T, []config.Config)) {
	t.Run("unix", func(t *testing.T) { test(t, job(2)) })
	t.Run("tcp", func(t *testing.T) { test(t, job(2, overTCP)) })
	t.Run("tls", func(t *testing.T) { test(t, job(2, overTLS)) })
}

func TestDialSaysWhyItFailed(t *testing.T) {
	onEachTransport(t, func(t *testing.T, configs []config.Config) {
		nodes := join(t, configs)
		defer nodes[0].Release()
		greet(nodes[1], GroupID{1})()
		nodes[1].Retain()
		nodes[1].Release()
		err := call(t.Context(), nodes[0], 1, GroupID{1})
		expect.Error(t, err, ErrNoGroup)
		expect.Error(t, err, fault.ErrPeerLost)
		if errors.Is(err, ErrGone) {
			t.Errorf("a live rank is reported gone: %v", err)
		}

		nodes[1].Release()
		err = call(t.Context(), nodes[0], 1, GroupID{1})
		expect.Error(t, err, ErrGone, "rank 1 (pid", "connection refused")
		expect.Error(t, err, fault.ErrPeerLost)
		_, err = nodes[0].DialAmong(t.Context(), []int{1, 0}, 0, GroupID{1}, Purpose{})
		expect.Error(t, err, ErrGone, "rank 1 cannot connect to rank 0 (pid")
	})
}

func TestDialBeforeServe(t *testing.T) {
	onEachTransport(t, func(t *testing.T, configs []config.Config) {
		nodes := join(t, configs)
		defer release(nodes)
		time.AfterFunc(serveWait/4, func() { greet(nodes[1], GroupID{2}) })
		err := ErrNoGroup
		for errors.Is(err, ErrNoGroup) {
			err = call(t.Context(), nodes[0], 1, GroupID{2})
		}
		if err != nil {
			t.Fatal(err)
		}
	})
}

func TestStopWaitsForAccept(t *testing.T) {
	nodes := join(t, job(1))
	defer release(nodes)
	var finished atomic.Bool
	entered := make(chan struct{})
	stop := nodes[0].Serve(GroupID{}, func(_ int, _ Purpose, conn net.Conn) {
		close(entered)
		time.Sleep(50 * time.Millisecond)
		finished.Store(conn.Close() == nil)
	})
	conn, err := nodes[0].Dial(t.Context(), 0, GroupID{}, Purpose{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	<-entered
	if stop(); !finished.Load() {
		t.Error("stop returned while accept ran")
	}
}

func TestAnotherJobsRankIsKeptOut(t *testing.T) {
	sameSecret := func(c *config.Config) { c.Secret, c.Transport = "shared", config.TCP }
	ours, theirs := join(t, job(2, sameSecret)), join(t, job(2, sameSecret))
	defer release(ours)
	defer release(theirs)
	defer greet(ours[1], GroupID{})()
	astray := &theirs[0].peers[1]
	astray.routes[0].addresses = ours[1].peers[1].routes[0].addresses
	expect.Error(t, call(t.Context(), theirs[0], 1, GroupID{}), ErrGone, "something else listens there")
	astray.listener = ours[1].peers[1].listener
	expect.Error(t, call(t.Context(), theirs[0], 1, GroupID{}), ErrGone, "secrets differ")
	checkAllPairs(t, ours)
}

func TestDialPassesOverASilentAddress(t *testing.T) {
	nodes := join(t, job(2, overTCP))
	defer release(nodes)
	defer greet(nodes[1], GroupID{})()
	silent, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = silent.Close() }()
	p := nodes[0].peers[1].route(0)
	right := p.addresses[0]
	p.addresses[0] = silent.Addr().(*net.TCPAddr).AddrPort()

	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	expect.Error(t, call(ctx, nodes[0], 1, GroupID{}), context.DeadlineExceeded, silent.Addr().String())
	p.addresses = append(p.addresses, right)
	if err := call(t.Context(), nodes[0], 1, GroupID{}); err != nil {
		t.Fatal(err)
	}
}
