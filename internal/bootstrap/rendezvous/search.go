package rendezvous

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"syscall"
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
	local bool // one of them is this machine's
	err   error
}

func (l *lookup) refresh(ctx context.Context, host string) {
	if time.Since(l.when) > lookupLife {
		l.addrs, l.err = route.Resolve(ctx, host)
		l.when, l.local = time.Now(), slices.ContainsFunc(l.addrs, route.OwnAddresses().Has)
	}
}

func (v *venue) dialer(patience time.Duration) auth.Dialer {
	return auth.Dialer{Credentials: v.credentials, Heartbeat: v.Heartbeat, Patience: patience, Quiet: true}
}

func (v *venue) dialLocal(ctx context.Context) (net.Conn, error) {
	return v.dialer(0).Dial(ctx, "unix", v.socket)
}

// dialAddress tries MASTER_ADDR, which may turn out to be this machine.
func (v *venue) dialAddress(ctx context.Context) (net.Conn, error) {
	v.master.refresh(ctx, v.Address)
	addrs, err := v.master.addrs, v.master.err
	switch {
	case err != nil && v.Secret == "": // only a rank 0 on this machine could admit us
		conn, localErr := v.dialLocal(ctx)
		if localErr != nil {
			return nil, route.Tried{err, localErr}
		}
		return conn, nil
	case err != nil:
		return nil, err
	case v.master.local:
		return v.dialLocal(ctx)
	case v.Secret == "" && route.IsOwnName(v.Address): // behind address translation, perhaps
		return v.dialLocal(ctx)
	case v.Secret == "":
		return nil, errNoSecret
	}

	conn, err := v.dialer(greetingTime).DialAny(ctx, withPort(addrs, v.Port))
	if !errors.Is(err, auth.ErrSilent) && !errors.Is(err, auth.ErrStranger) {
		return conn, err
	}
	// Another program has MASTER_PORT, or rank 0 is slow: wait at every port that it may take.
	var attempts []route.Attempt
	for _, port := range v.ports() {
		attempts = append(attempts, func(ctx context.Context) (net.Conn, error) {
			return v.dialer(0).DialAny(ctx, withPort(addrs, port))
		})
	}
	return v.pollAll(ctx, attempts...)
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
func (v *venue) poll(ctx context.Context, attempt route.Attempt) (net.Conn, error) {
	return v.pollAtPace(ctx, 1, attempt)
}

// pollAll polls several attempts side by side.
func (v *venue) pollAll(ctx context.Context, attempts ...route.Attempt) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	polls := make([]route.Attempt, len(attempts))
	for i, attempt := range attempts {
		polls[i] = func(ctx context.Context) (net.Conn, error) {
			conn, err := v.pollAtPace(ctx, len(attempts), attempt)
			if final(err) {
				cancel()
			}
			return conn, err
		}
	}
	return route.Race(ctx, 0, polls...)
}

func (v *venue) pollAtPace(ctx context.Context, slowdown int, attempt route.Attempt) (net.Conn, error) {
	var last error
	for began := time.Now(); ; {
		conn, err := attempt(ctx)
		if err == nil || final(err) {
			return conn, err
		}
		if last == nil || route.Answered(err) { // ctx can end an attempt before it has learnt anything
			last = err
		}
		pause := min(time.Millisecond+time.Since(began)/40, 20*time.Millisecond) + time.Duration(v.Size)*100*time.Microsecond
		if errors.Is(err, auth.ErrStranger) {
			pause *= 20 // spare the other program
		}
		if !route.Pause(ctx, pause*time.Duration(slowdown)) {
			return nil, last
		}
	}
}

// final reports whether waiting for rank 0 cannot cure err.
func final(err error) bool {
	return slices.ContainsFunc([]error{
		auth.ErrRejected, auth.ErrUser, auth.ErrExhausted, errEnded, errNoSecret, errListen, syscall.EMFILE, syscall.ENFILE,
	}, func(target error) bool { return errors.Is(err, target) })
}
