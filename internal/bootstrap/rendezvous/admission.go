package rendezvous

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"sync"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/proto"
)

// application is what a newcomer sends, as JSON, once it has proved the secret.
type application struct {
	Hello  *proto.Hello
	Number int
}

// verdict is what it is sent: a refusal, or else an invitation and later a welcome.
type verdict struct {
	Refusal    string      `json:",omitempty"`
	Invitation *Invitation `json:",omitempty"`
	Welcome    bool        `json:",omitempty"`
}

// Invitation leads to the rendezvous of a grown group, where the old ranks come first.
type Invitation struct {
	Ticket string
	// Rank is the invited process's own at the rendezvous.
	Rank int
	// Numbers gives the number that the user knows each rank of the rendezvous by.
	Numbers []int
	// Order gives, for each rank of the grown group, its rank at the rendezvous.
	Order []int
}

// admissionEndpoint is where newcomers find a group that grows. They have another launcher or none,
// and its name differs from that of the job's start so that neither is taken for the other.
func admissionEndpoint(cfg config.Config) (*endpoint, error) {
	if cfg.Port == 0 {
		return nil, fault.Argumentf("newcomers find a group by its address: set MASTER_PORT, or give the address as an option")
	}
	cfg.Launch = config.Launch{SeveralHosts: cfg.Launch.SeveralHosts && cfg.Address != "" && cfg.Secret != ""}
	e, err := newEndpoint(cfg)
	if err == nil {
		e.credentials.ID = auth.NamedID(fmt.Sprint("newcomers at port ", cfg.Port))
		e.socket = e.credentials.ID.Socket()
	}
	return e, err
}

// Admission receives newcomers on one machine, and keeps those that have the group's settings waiting.
type Admission struct {
	cfg      config.Config
	acceptor *auth.Acceptor

	mu      sync.Mutex
	conns   map[net.Conn]bool // It is nil after Close.
	waiting []*Newcomer
}

// Newcomer is a process that wants to join.
type Newcomer struct {
	// Number is the one that it asks for, or -1.
	Number int
	// Remote says that it is on another machine.
	Remote bool
	// Gone is closed when it hangs up or dies.
	Gone chan struct{}
	conn net.Conn
}

// OpenAdmission listens at the job's port.
func OpenAdmission(cfg config.Config) (*Admission, error) {
	e, err := admissionEndpoint(cfg)
	if err != nil {
		return nil, err
	}
	listeners, err := e.listen()
	if errors.Is(err, errTaken) {
		return nil, fault.Argumentf("another group on this host is growing at port %d: give each an address of its own", cfg.Port)
	} else if err != nil {
		return nil, fault.New(fault.ErrSystem, "rank %d cannot wait for newcomers: %w", cfg.Rank, route.Advise(err))
	}
	a := &Admission{cfg: cfg, conns: map[net.Conn]bool{}}
	a.acceptor = auth.NewAcceptor(auth.AcceptorConfig{Credentials: e.credentials, Log: cfg.Log, TLS: auth.TLSOptional, Admit: a.receive})
	for _, l := range listeners {
		a.acceptor.Serve(l)
	}
	return a, nil
}

// receive looks after a newcomer's connection until it ends.
func (a *Admission) receive(conn net.Conn) {
	defer func() { _ = conn.Close() }()
	defer forksafe.Hold(auth.Socket(conn))()
	_, remote := auth.Socket(conn).(*net.TCPConn)
	n := &Newcomer{Remote: remote, Gone: make(chan struct{}), conn: conn}
	defer close(n.Gone)
	if !a.update(func() { a.conns[conn] = true }) {
		return
	}
	defer a.update(func() {
		delete(a.conns, conn)
		a.waiting = slices.DeleteFunc(a.waiting, func(each *Newcomer) bool { return each == n })
	})
	var applied application
	if json.NewDecoder(io.LimitReader(conn, maxRequestBytes)).Decode(&applied) != nil {
		return
	}
	if problem := differentSettings(newHello(a.cfg), applied.Hello, "in the group", "on the newcomer"); problem != "" {
		a.cfg.Log.Warn("refused a newcomer", "from", applied.Hello.GetOrigin(), "cause", problem)
		n.tell(verdict{Refusal: problem})
		return
	}
	n.Number = applied.Number
	a.update(func() { a.waiting = append(a.waiting, n) })
	_, _ = io.Copy(io.Discard, conn)
}

// update runs f under the lock, or reports false after Close.
func (a *Admission) update(f func()) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.conns != nil {
		f()
	}
	return a.conns != nil
}

// Waiting lists the newcomers that are still there, in the order of their arrival.
func (a *Admission) Waiting() (newcomers []*Newcomer) {
	a.update(func() { newcomers = slices.Clone(a.waiting) })
	return newcomers
}

// Close stops listening. The newcomers that were not welcomed go on looking for the group.
func (a *Admission) Close() {
	a.acceptor.Close()
	a.update(func() {
		for conn := range a.conns {
			_ = conn.Close()
		}
		a.conns = nil
	})
	a.acceptor.Wait()
}

// tell leaves a failure to the connection's reader, which closes Gone.
func (n *Newcomer) tell(v verdict) { _ = json.NewEncoder(n.conn).Encode(v) }

// Invite sends the newcomer to a rendezvous.
func (n *Newcomer) Invite(invitation Invitation) { n.tell(verdict{Invitation: &invitation}) }

// Dismiss hangs up, and first tells the newcomer if the group that it was invited to has been made.
func (n *Newcomer) Dismiss(welcome bool) {
	if welcome {
		n.tell(verdict{Welcome: true})
	}
	_ = n.conn.Close()
	<-n.Gone
}
