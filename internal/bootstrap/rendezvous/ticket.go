package rendezvous

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

const (
	ticketPrefix   = "gompi1"
	maxTicketHosts = 32
	// ticketGreetingTime is how long another machine may be silent before a ticket counts as stale.
	ticketGreetingTime = 3 * time.Second

	localTicketRemedy = "for several hosts, MASTER_ADDR on rank 0 must be an address that the others can reach, and not localhost"
)

var errOwnMachine = errors.New("that is this machine")

// A ticket leads to one rendezvous. As text it is gompi1,ID,SECRET,PORT[,HOST...].
type ticket struct {
	id     auth.ID
	secret [32]byte
	port   int
	hosts  []string // There are none if the job is on one machine.
	short  bool     // It has the form of short_ticket.go, and any process may have made it.
}

// hosted holds the servers of this process's tickets, by ID, until rank 0 claims them.
var hosted sync.Map

// NewTicket starts a rendezvous and returns the ticket that leads to it.
func NewTicket(cfg config.Config) (string, error) {
	t := ticket{id: auth.NewID(), short: cfg.ShortTicket}
	if rand.Read(t.secret[:]); t.short {
		t.id = t.derivedID()
	}
	offer, err := route.Offer(cfg.Interfaces)
	if err != nil {
		return "", err
	}
	local, err := auth.Listen("unix", t.id.Socket(), cfg.Heartbeat)
	if err != nil {
		return "", fault.New(fault.ErrSystem, "rank 0 cannot start the rendezvous: %w", err)
	}
	listeners := []net.Listener{local}
	// If the launcher has started ranks on other hosts, a loopback address is only how this one finds itself.
	loopback := route.IsLoopback(cfg.Address)
	severalHosts := !cfg.Launch.OneHost && cfg.Size != 1 && (!loopback || cfg.Launch.SeveralHosts)
	// The maker of a short ticket need not be of the job, so its launcher says nothing about the ranks.
	if (severalHosts || t.short) && cfg.Transport != config.SHM {
		remote, err := auth.Listen("tcp", ":0", cfg.Heartbeat)
		if err != nil {
			_ = local.Close()
			return "", fault.New(fault.ErrSystem, "rank 0 cannot start the rendezvous: %w", err)
		}
		listeners = append(listeners, remote)
		t.port = remote.Addr().(*net.TCPAddr).Port
		if cfg.Address != "" && !loopback && len(cfg.Interfaces) == 0 {
			t.hosts = append(t.hosts, cfg.Address)
		}
		for _, addr := range slices.Concat(offer...) {
			if len(t.hosts) < maxTicketHosts && !slices.Contains(t.hosts, addr.String()) {
				t.hosts = append(t.hosts, addr.String())
			}
		}
	}
	s := serve(cfg, t.credentials(cfg), listeners)
	hosted.Store(t.id, s)
	go func() {
		<-s.done
		hosted.Delete(t.id)
	}()
	return t.String(), nil
}

// credentials mix in GOMPI_SECRET, which keeps out those who can read the ticket on its way.
func (t ticket) credentials(cfg config.Config) auth.Credentials {
	return auth.Credentials{ID: t.id, Key: auth.DeriveKey([]byte(cfg.Secret), t.secret[:])}
}

func (t ticket) String() string {
	if t.short {
		return t.shortString()
	}
	fields := []string{ticketPrefix, hex.EncodeToString(t.id[:]), hex.EncodeToString(t.secret[:]), strconv.Itoa(t.port)}
	return strings.Join(append(fields, t.hosts...), ",")
}

// parseTicket never quotes text in its error: it may hold a secret.
func parseTicket(text string) (ticket, error) {
	if rest, found := strings.CutPrefix(strings.TrimSpace(text), shortTicketPrefix); found {
		if t, ok := parseShortTicket(rest); ok {
			return t, nil
		}
	}
	var t ticket
	fields := strings.Split(strings.TrimSpace(text), ",")
	if len(fields) >= 4 && len(fields) <= 4+maxTicketHosts && fields[0] == ticketPrefix && !slices.Contains(fields, "") {
		port, err := strconv.ParseUint(fields[3], 10, 16)
		if err == nil && decodeHex(t.id[:], fields[1]) && decodeHex(t.secret[:], fields[2]) {
			t.port, t.hosts = int(port), fields[4:]
			return t, nil
		}
	}
	return ticket{}, fault.Argumentf("the ticket is malformed: pass the whole string that rank 0 got from NewTicket, " +
		"with the same version of gompi")
}

func decodeHex(into []byte, text string) bool {
	decoded, err := hex.DecodeString(text)
	copy(into, decoded)
	return err == nil && len(decoded) == len(into)
}

func (s *Session) reachByTicket(ctx context.Context) (net.Conn, error) {
	t, err := parseTicket(s.cfg.Ticket)
	if err != nil {
		return nil, err
	}
	// The rank that claims the server stays in Init until the others have had their last reply.
	if s.cfg.Rank == 0 || t.short {
		if own, ok := hosted.LoadAndDelete(t.id); ok {
			s.server = own.(*server)
		}
	}
	if len(t.hosts) == 0 && !s.cfg.Launch.OneHost {
		s.hint = ". " + localOnly + ": " + localTicketRemedy
	}
	dialer := auth.Dialer{Credentials: t.credentials(s.cfg), Heartbeat: s.cfg.Heartbeat, Encrypt: s.cfg.Encrypt}
	s.Secret = dialer.Key
	conn, err := dialer.Dial(ctx, "unix", t.id.Socket())
	if auth.Absent(err) && len(t.hosts) > 0 {
		dialer.GreetingTimeout = ticketGreetingTime
		conn, err = t.dialRemote(ctx, dialer)
	}
	switch {
	case err == nil:
		return conn, nil
	case ctx.Err() != nil && !route.Shortage(err):
		return nil, s.interrupted(ctx, fmt.Sprintf("rank 0 does not answer. Tried %v", err))
	case errors.Is(err, auth.ErrRejected):
		return nil, fault.Argumentf("rank %d was not admitted (%w): GOMPI_SECRET must be the same where the "+
			"ticket was made and on every rank, or unset on all", s.cfg.Rank, err)
	case final(err):
		return nil, fault.New(fault.ErrSystem, "rank %d cannot reach rank 0: %w", s.cfg.Rank, route.Advise(err))
	case len(t.hosts) == 0:
		err = fmt.Errorf("%w; the ticket is good on rank 0's host only: %s", err, localTicketRemedy)
	}
	return nil, fault.New(fault.ErrStaleTicket, "nobody answers to rank %d's ticket: it is used or has expired, "+
		"or rank 0 is gone or out of reach. Tried %w", s.cfg.Rank, err)
}

// dialRemote tries the ticket's hosts. Rank 0 is not on this machine, so an address of ours,
// such as that of a container bridge which every host has, cannot be the way.
func (t ticket) dialRemote(ctx context.Context, dialer auth.Dialer) (net.Conn, error) {
	own, err := route.OwnAddresses()
	if err != nil {
		return nil, err
	}
	attempts := make([]route.Attempt, len(t.hosts))
	for i, host := range t.hosts {
		attempts[i] = func(ctx context.Context) (net.Conn, error) {
			if route.IsOwnName(host) {
				return nil, fmt.Errorf("%s: %w", host, errOwnMachine)
			}
			lookup, cancel := context.WithTimeout(ctx, dialer.Heartbeat)
			defer cancel()
			addrs, err := route.Resolve(lookup, host)
			if err != nil {
				return nil, err
			}
			if addrs = slices.DeleteFunc(addrs, own.Has); len(addrs) == 0 {
				return nil, fmt.Errorf("%s: %w", host, errOwnMachine)
			}
			return dialer.DialAny(ctx, withPort(addrs, t.port))
		}
	}
	return auth.First(ctx, attempts)
}
