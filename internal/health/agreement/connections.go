package agreement

import (
	"context"
	"errors"
	"net"
	"slices"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/internal/membership"
)

// suspectTime is how long a rank that is believed to be dead or cut off gets to answer.
const suspectTime = time.Second

func (d driver) Follow(peer int, request membership.Request) {
	ctx, unfollow := context.WithCancel(d.tasks.Context())
	d.following[peer] = unfollow
	suspect := d.suspects.Has(peer)
	d.tasks.Go(func() {
		defer unfollow()
		for {
			err := d.follow(ctx, peer, request, suspect)
			if !errors.Is(err, fault.ErrSystem) {
				d.unlessEnded(ctx, func() { d.machine.Lost(peer) })
				return
			}
			// A lack of descriptors is for the caller to mend, and is not held against the peer.
			d.unlessEnded(ctx, func() {
				if d.run != nil {
					d.run.end(err)
				}
			})
			if !route.Pause(ctx, suspectTime) {
				return
			}
		}
	})
}

func (d driver) Unfollow(peer int) { d.following[peer]() }

// follow passes a peer's messages to the machine, until the connection or ctx ends.
func (a *Agreement) follow(ctx context.Context, peer int, request membership.Request, suspect bool) error {
	connected, hangUp := context.WithCancel(ctx)
	defer hangUp()
	inTime := func() bool { return true }
	if suspect {
		inTime = time.AfterFunc(suspectTime, hangUp).Stop
	}
	conn, err := a.node.DialAmong(connected, a.members, peer, a.id, mesh.Purpose{})
	if inTime(); err != nil {
		return err
	}
	channel := control.NewChannel(conn)
	channel.Watch(control.Watch{Node: a.node, Member: a.members[peer], Heartbeat: a.heartbeat, Cut: hangUp})
	channel.Start(func(m *control.Message) {
		if m.Round != nil {
			a.unlessEnded(ctx, func() { a.machine.Receive(peer, *m.Round) })
		}
	}, func(error) { hangUp() })
	channel.Send(&control.Message{Follow: &request})
	<-connected.Done()
	_ = channel.Close()
	return nil
}

// follower is a peer that gets this rank's messages, or waits to.
type follower struct {
	channel *control.Channel
	rounds  int
	hangUp  context.CancelFunc
}

// serve looks after a follower's connection until either side ends it.
func (a *Agreement) serve(member int, _ mesh.Purpose, conn net.Conn) {
	peer := slices.Index(a.members, member)
	ctx, hangUp := context.WithCancel(a.tasks.Context())
	defer hangUp()
	f := &follower{channel: control.NewChannel(conn), hangUp: hangUp}
	// The listener's own keep-alives would give up on an outage that is shorter than the heartbeat.
	f.channel.Watch(control.Watch{Node: a.node, Member: member, Heartbeat: a.heartbeat, Cut: hangUp})
	f.channel.Start(func(m *control.Message) {
		if m.Follow != nil && peer >= 0 {
			a.unlessEnded(ctx, func() { a.admit(peer, f, *m.Follow) })
		}
	}, func(error) { hangUp() })
	<-ctx.Done()
	a.mu.Lock()
	if a.followers[peer] == f {
		delete(a.followers, peer)
		a.machine.Withdrawn(peer)
	}
	a.mu.Unlock()
	f.channel.Flush(time.Now().Add(flushTime))
	_ = f.channel.Close()
}

func (a *Agreement) admit(peer int, f *follower, request membership.Request) {
	if old := a.followers[peer]; old != nil && old.rounds > request.Rounds {
		f.hangUp() // The peer's later request has overtaken this one.
		return
	} else if old != nil {
		old.hangUp()
	}
	a.followers[peer], f.rounds = f, request.Rounds
	a.machine.Requested(peer, request)
}

func (d driver) Send(peer int, message membership.Message) {
	d.followers[peer].channel.Send(&control.Message{Round: &message})
}

func (d driver) Dismiss(peer int) {
	f := d.followers[peer]
	delete(d.followers, peer)
	if f.hangUp(); d.run != nil {
		d.run.dismissed = append(d.run.dismissed, f.channel)
	}
}
