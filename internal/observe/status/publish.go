// Package status lets another process of the same user ask what this one's groups are doing.
//
// A process with a published group listens on one abstract Unix socket. It reads nothing there:
// it writes its records as JSON to whoever connects with the same user ID, and hangs up. The
// answer comes from a goroutine, so it does not depend on the program's own threads.
package status

import (
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/observe/record"
)

const (
	writeTimeout = time.Second
	acceptPause  = 50 * time.Millisecond // This follows a failure, such as a lack of descriptors.
)

type group struct{ report func() record.Rank }

var published struct {
	// lifecycle orders the starts and stops of the server, which never takes it.
	lifecycle sync.Mutex
	stop      func() // It is nil while nothing listens.

	mu     sync.Mutex // It is held while reports run.
	groups []*group
}

// Publish makes a group visible to Query. Once withdraw has returned, report is not running and
// is never called again, so neither function may be called under a lock that report takes.
//
// If the process cannot listen, the group works all the same and stays invisible.
func Publish(report func() record.Rank) (withdraw func()) {
	g := &group{report}
	published.lifecycle.Lock()
	defer published.lifecycle.Unlock()
	published.mu.Lock()
	published.groups = append(published.groups, g)
	published.mu.Unlock()
	if published.stop == nil {
		published.stop = listen()
	}
	return g.withdraw
}

func (g *group) withdraw() {
	published.lifecycle.Lock()
	defer published.lifecycle.Unlock()
	published.mu.Lock()
	published.groups = slices.DeleteFunc(published.groups, func(other *group) bool { return other == g })
	last := len(published.groups) == 0
	published.mu.Unlock()
	if last && published.stop != nil {
		published.stop()
		published.stop = nil
	}
}

// socketPrefix begins the names of this user's sockets. The process ID follows, and then random
// letters, since containers that share a network namespace may repeat process IDs.
func socketPrefix() string { return fmt.Sprintf("@gompi-status-%d-", os.Geteuid()) }

func listen() (stop func()) {
	name := fmt.Sprintf("%s%d-%s", socketPrefix(), os.Getpid(), rand.Text()[:8])
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: name})
	if err != nil {
		return nil
	}
	forget := forksafe.Hold(listener)
	var server sync.WaitGroup
	server.Go(func() { serve(listener) })
	return func() {
		forget()
		_ = listener.Close()
		server.Wait()
	}
}

func serve(listener *net.UnixListener) {
	for {
		conn, err := listener.AcceptUnix()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptPause)
		default:
			answer(conn)
			_ = conn.Close()
		}
	}
}

func answer(conn *net.UnixConn) {
	if _, err := ownPeer(conn); err != nil {
		return
	}
	ranks := reports()
	// A client that has left or does not read harms only itself.
	_ = conn.SetWriteDeadline(time.Now().Add(writeTimeout))
	_ = json.NewEncoder(conn).Encode(ranks)
}

func reports() []record.Rank {
	published.mu.Lock()
	defer published.mu.Unlock()
	ranks := make([]record.Rank, len(published.groups))
	for i, g := range published.groups {
		ranks[i] = g.report()
	}
	return ranks
}

var errOtherUser = errors.New("the socket belongs to another user")

// ownPeer gives the ID of the process at the other end of conn, provided it is this user's.
func ownPeer(conn *net.UnixConn) (pid int, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var peer *unix.Ucred
	controlErr := raw.Control(func(fd uintptr) {
		peer, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
	})
	if err = errors.Join(controlErr, err); err != nil {
		return 0, err
	}
	if int(peer.Uid) != os.Geteuid() {
		return 0, errOtherUser
	}
	return int(peer.Pid), nil
}
