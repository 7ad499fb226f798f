package control

import (
	"context"
	"math"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/internal/membership"
)

// probeLife is how long a probe waits for its answer, which covers the queue of a very busy line.
const probeLife = 5 * time.Second

// Watch says whom a channel leads to, and what to do if the network between them is cut.
type Watch struct {
	Node      *mesh.Node
	Member    int // The peer's number in the job.
	Flow      uint8
	Heartbeat time.Duration
	// Sockets, if it is not nil, visits the data sockets that go the same way. On a busy line they
	// show that the peer is there, while all else waits in a queue.
	Sockets func(visit func(fd int))
	// Cut is called at most once, and must be brief.
	Cut func()
}

// paths holds one path for each way to another process, however many groups use it. So the cost of
// watching does not grow with the groups.
var paths = struct {
	mu    sync.Mutex // It guards the map, and the watchers of every path in it.
	byKey map[pathKey]*path
}{byKey: map[pathKey]*path{}}

type pathKey struct {
	process       uint64
	local, remote netip.Addr
	heartbeat     time.Duration
}

// path drives a membership.Detector.
type path struct {
	pathKey
	began    time.Time
	detector *membership.Detector
	doubted  time.Time // This is when the peer had last been silent for long enough to be probed.
	watchers []*watcher
	stop     context.CancelFunc
	running  sync.WaitGroup
}

type watcher struct {
	Watch
	channel *Channel
}

// Watch looks out for a cut until the channel ends. It comes before Start, and does nothing on this host.
func (c *Channel) Watch(watch Watch) {
	socket, ok := auth.Socket(c.conn).(*net.TCPConn)
	if !ok {
		return
	}
	// The kernel answers these even for a process that is stopped. It must not give up before the detector.
	_ = socket.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: max(time.Second, watch.Heartbeat/100), Count: math.MaxInt8})
	key, w := pathKey{process: watch.Node.Member(watch.Member).Process, heartbeat: watch.Heartbeat}, &watcher{watch, c}
	key.local, key.remote = route.Ends(socket)
	paths.mu.Lock()
	defer paths.mu.Unlock()
	p := paths.byKey[key]
	if p == nil {
		ctx, stop := context.WithCancel(context.Background())
		p = &path{pathKey: key, began: time.Now(), detector: membership.NewDetector(watch.Heartbeat, 0), stop: stop}
		paths.byKey[key] = p
		p.running.Go(func() { p.run(ctx) })
	}
	p.detector.Heard(time.Since(p.began))
	p.watchers, c.path, c.unwatch = append(p.watchers, w), p, sync.OnceFunc(func() { p.remove(w) })
}

// LastDoubt is when the way of a watched channel last seemed to have an outage, if ever.
func (c *Channel) LastDoubt() time.Time {
	paths.mu.Lock()
	defer paths.mu.Unlock()
	return c.path.doubted
}

// Unanswered is for how long a socket has been sending the same data again in vain. A peer that
// merely does not read has acknowledged all that was sent.
func Unanswered(fd int) time.Duration {
	const leastTries = 3
	info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
	if err != nil || info.Unacked == 0 || info.Retransmits < leastTries || info.Snd_wnd == 0 {
		return 0
	}
	return time.Duration(min(info.Last_ack_recv, info.Last_data_recv)) * time.Millisecond
}

func (p *path) remove(w *watcher) {
	paths.mu.Lock()
	p.watchers = slices.DeleteFunc(p.watchers, func(each *watcher) bool { return each == w })
	last := len(p.watchers) == 0
	if last {
		p.end()
	}
	paths.mu.Unlock()
	if last {
		p.running.Wait()
	}
}

// end needs paths.mu.
func (p *path) end() {
	if p.stop(); paths.byKey[p.pathKey] == p {
		delete(paths.byKey, p.pathKey)
	}
}

func (p *path) run(ctx context.Context) {
	for {
		next, cut := p.check(ctx)
		for _, w := range cut {
			w.Cut()
		}
		if !route.Pause(ctx, next-time.Since(p.began)) || ctx.Err() != nil {
			return
		}
	}
}

// check does one step of the detector, and gives the watchers if they are to be told of a cut.
func (p *path) check(ctx context.Context) (next time.Duration, cut []*watcher) {
	paths.mu.Lock()
	defer paths.mu.Unlock()
	if ctx.Err() != nil {
		return 0, nil
	}
	now, newest := time.Since(p.began), p.watchers[len(p.watchers)-1]
	hear := func(fd int) {
		if info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
			p.detector.Heard(now - time.Duration(min(info.Last_ack_recv, info.Last_data_recv))*time.Millisecond)
		}
	}
	if newest.channel.control(hear); p.detector.Doubts(now) {
		for _, w := range p.watchers {
			if w.channel.control(hear); w.Sockets != nil {
				w.Sockets(hear)
			}
		}
	}
	step := p.detector.Check(now)
	switch {
	case step.Ping:
		newest.channel.ping()
	case step.Probe:
		p.doubted = time.Now()
		p.running.Go(func() { p.probe(ctx, newest) })
	case step.Cut:
		p.end()
		cut = slices.Clone(p.watchers)
	}
	return step.Next, cut
}

func (p *path) probe(ctx context.Context, w *watcher) {
	ctx, cancel := context.WithTimeout(ctx, probeLife)
	defer cancel()
	if w.Node.Probe(ctx, w.Member, w.Flow, p.local, p.remote) {
		paths.mu.Lock()
		defer paths.mu.Unlock()
		p.detector.Heard(time.Since(p.began))
	}
}
