package rendezvous

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

const (
	// greetingTime is how long MASTER_PORT may be silent before the next ports are tried too.
	greetingTime = 100 * time.Millisecond
	// lookupLife is how long an answer about MASTER_ADDR is reused, to spare the name server.
	lookupLife = time.Second
)

// A lookup is what MASTER_ADDR stood for at some time.
type lookup struct {
	when  time.Time
	addrs []netip.Addr
	local bool // One of the addresses is this machine's.
	err   error
}

func (l *lookup) refresh(ctx context.Context, host string) {
	if time.Since(l.when) > lookupLife {
		var own route.Own
		if own, l.err = route.OwnAddresses(); l.err == nil {
			l.addrs, l.err = route.Resolve(ctx, host)
		}
		l.when, l.local = time.Now(), slices.ContainsFunc(l.addrs, own.Has)
	}
}

func (e *endpoint) dialer(greetingTimeout time.Duration) auth.Dialer {
	return auth.Dialer{Credentials: e.credentials, Heartbeat: e.Heartbeat, GreetingTimeout: greetingTimeout, Quiet: true, Encrypt: e.Encrypt}
}

func (e *endpoint) dialLocal(ctx context.Context) (net.Conn, error) {
	return e.dialer(0).Dial(ctx, "unix", e.socket)
}

// search connects to the endpoint, once somebody listens there.
func (e *endpoint) search(ctx context.Context) (net.Conn, error) {
	switch {
	case e.oneHost:
		return e.poll(ctx, e.dialLocal)
	case route.IsOwnName(e.Address):
		// Looking up a name that maps to nothing can be slow, and two hosts can share a name.
		return e.pollAll(ctx, e.dialLocal, e.dialAddress)
	}
	return e.poll(ctx, e.dialAddress)
}

// dialAddress tries MASTER_ADDR, which may turn out to be this machine.
func (e *endpoint) dialAddress(ctx context.Context) (net.Conn, error) {
	e.master.refresh(ctx, e.Address)
	addrs, err := e.master.addrs, e.master.err
	switch {
	case err != nil && e.Secret == "": // Only a rank 0 on this machine could admit this rank.
		conn, localErr := e.dialLocal(ctx)
		if localErr != nil {
			return nil, route.Tried{err, localErr}
		}
		return conn, nil
	case err != nil:
		return nil, err
	case e.master.local:
		return e.dialLocal(ctx)
	case e.Secret == "" && route.IsOwnName(e.Address): // This host may be behind address translation.
		return e.dialLocal(ctx)
	case e.Secret == "":
		return nil, errNoSecret
	}

	conn, err := e.dialer(greetingTime).DialAny(ctx, withPort(addrs, e.Port))
	if !errors.Is(err, auth.ErrSilent) && !errors.Is(err, auth.ErrOtherListener) {
		return conn, err
	}
	// Another program has MASTER_PORT, or rank 0 is slow: wait at every port that it may take.
	var attempts []route.Attempt
	for _, port := range e.ports() {
		attempts = append(attempts, func(ctx context.Context) (net.Conn, error) {
			return e.dialer(0).DialAny(ctx, withPort(addrs, port))
		})
	}
	return e.pollAll(ctx, attempts...)
}

func withPort(addrs []netip.Addr, port int) []netip.AddrPort {
	addresses := make([]netip.AddrPort, len(addrs))
	for i, addr := range addrs {
		addresses[i] = netip.AddrPortFrom(addr, uint16(port))
	}
	return addresses
}

// poll repeats an attempt until it succeeds, cannot succeed, or ctx ends. It is quick at first,
// and slows as the wait and the job grow, so that waiting costs little.
func (e *endpoint) poll(ctx context.Context, attempt route.Attempt) (net.Conn, error) {
	return e.pollAtPace(ctx, 1, attempt)
}

// pollAll polls several attempts side by side.
func (e *endpoint) pollAll(ctx context.Context, attempts ...route.Attempt) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	polls := make([]route.Attempt, len(attempts))
	for i, attempt := range attempts {
		polls[i] = func(ctx context.Context) (net.Conn, error) {
			conn, err := e.pollAtPace(ctx, len(attempts), attempt)
			if final(err) {
				cancel()
			}
			return conn, err
		}
	}
	return route.Race(ctx, 0, polls...)
}

func (e *endpoint) pollAtPace(ctx context.Context, slowdown int, attempt route.Attempt) (net.Conn, error) {
	var last error
	for began := time.Now(); ; {
		conn, err := attempt(ctx)
		if err == nil || final(err) {
			return conn, err
		}
		if last == nil || route.Answered(err) { // The end of ctx can stop an attempt before it has any answer.
			last = err
		}
		pause := min(time.Millisecond+time.Since(began)/40, 20*time.Millisecond) + time.Duration(e.Size)*100*time.Microsecond
		if errors.Is(err, auth.ErrOtherListener) {
			pause *= 20 // Another program listens there, and should not be flooded.
		}
		if !route.Pause(ctx, pause*time.Duration(slowdown)) {
			return nil, last
		}
	}
}

// final reports whether waiting for rank 0 cannot cure err.
func final(err error) bool {
	return route.Shortage(err) || slices.ContainsFunc([]error{
		auth.ErrRejected, auth.ErrUser, auth.ErrExhausted, errEnded, errNoSecret, errListen, auth.ErrAltered,
	}, func(target error) bool { return errors.Is(err, target) })
}
