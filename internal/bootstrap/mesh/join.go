package mesh

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/rendezvous"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/proto"
)

// Join finds the job's other ranks, within cfg.Timeout. The caller owns one reference to the Node.
//
// In three rounds, the ranks exchange their identities, their machines and their TCP addresses.
func Join(ctx context.Context, cfg config.Config) (node *Node, err error) {
	ctx, cancel := rendezvous.WithTimeout(ctx, cfg)
	defer cancel()
	if len(cfg.Interfaces) > 0 {
		if _, err := route.Offer(cfg.Interfaces); err != nil {
			return nil, fault.New(fault.Class(err), "rank %d cannot start: %s", cfg.Rank, fault.Text(err))
		}
	}
	session, err := rendezvous.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	defer func() { session.Close(ctx, err) }()

	j := &joiner{cfg: cfg, session: session}
	if err := j.introduce(ctx); err != nil {
		return nil, err
	}
	if err = j.findHosts(ctx); err == nil {
		err = j.exchangeEndpoints(ctx)
	}
	if err != nil {
		j.Release()
		return nil, err
	}
	cfg.Log.Info("joined", "job", j.job, "rank", cfg.Rank, "size", cfg.Size, "host", j.peers[cfg.Rank].Host, "hosts", j.hosts)
	return j.Node, nil
}

// A joiner holds what is needed only while a Node is being made.
type joiner struct {
	*Node
	cfg     config.Config
	session *rendezvous.Session
	hostIDs []string
	hosts   int
}

// introduce makes the Node, listening on its Unix socket.
func (j *joiner) introduce(ctx context.Context) error {
	id := auth.NewID()
	listener, err := auth.Listen("unix", id.Socket(), j.cfg.Heartbeat)
	if err != nil {
		return fault.New(fault.ErrSystem, "rank %d cannot listen: %w", j.cfg.Rank, err)
	}
	entries, err := j.session.Exchange(ctx, &proto.Entry{Kind: &proto.Entry_Identity{Identity: j.identity(id)}})
	if err == nil && slices.ContainsFunc(entries, func(c *proto.Entry) bool { return len(c.GetIdentity().GetListener()) != len(id) }) {
		err = j.malformed()
	}
	if err != nil {
		_ = listener.Close()
		return err
	}

	first := entries[0].GetIdentity()
	n := &Node{
		rank: j.cfg.Rank, job: first.GetJob(), heartbeat: j.cfg.Heartbeat, encrypt: j.cfg.Encrypt, peers: make([]peer, len(entries)),
		// The salt gives each job its own key. In a job without a secret, it is the secret.
		key: auth.DeriveKey(j.session.Secret, first.GetSalt()),
	}
	for rank, entry := range entries {
		who := entry.GetIdentity()
		n.peers[rank].Member = Member{Process: who.GetProcess(), SameProcess: who.GetProcess() == forksafe.Process, PID: int(who.GetPid()), Hostname: who.GetHostname()}
		n.peers[rank].listener = auth.ID(who.GetListener())
		j.hostIDs = append(j.hostIDs, string(who.GetHostId()))
	}
	n.released, n.release = context.WithCancel(context.Background())
	n.references.Store(1)
	accepting := auth.AcceptorConfig{Credentials: auth.Credentials{ID: id, Key: n.key}, Log: j.cfg.Log, Admit: n.answer}
	if n.encrypt {
		accepting.TLS = auth.TLSRequired
	}
	n.acceptor = auth.NewAcceptor(accepting)
	n.acceptor.Serve(listener)
	j.Node = n
	return nil
}

func (j *joiner) identity(listener auth.ID) *proto.Identity {
	hostname, _ := os.Hostname()
	who := &proto.Identity{Listener: listener[:], Process: forksafe.Process, Pid: uint32(os.Getpid()), Hostname: strings.ToValidUTF8(hostname, "?")}
	if j.cfg.HostID != "" {
		digest := sha256.Sum256([]byte(j.cfg.HostID))
		who.HostId = digest[:16]
	}
	if j.cfg.Rank == 0 {
		who.Job, who.Salt = strings.ToLower(rand.Text()[:16]), []byte(rand.Text())
	}
	return who
}

func (j *joiner) malformed() error {
	return fault.New(fault.ErrMismatch, "rank %d got a malformed entry in init: use the same version of gompi on all ranks", j.cfg.Rank)
}

func (j *joiner) findHosts(ctx context.Context) error {
	machine, err := j.findMachine()
	if err != nil {
		return err
	}
	entries, err := j.session.Exchange(ctx, &proto.Entry{Kind: &proto.Entry_Machine{Machine: uint32(machine)}})
	if err != nil {
		return err
	}
	type place struct {
		machine int
		hostID  string
	}
	hosts := map[place]int{}
	for rank, entry := range entries {
		p := &j.peers[rank]
		p.Machine = int(entry.GetMachine())
		at := place{p.Machine, j.hostIDs[rank]}
		host, known := hosts[at]
		if !known || j.cfg.Transport.SeparatesRanks() {
			host, hosts[at] = j.hosts, j.hosts
			j.hosts++
		}
		p.Host = host
		if host > 0 && j.cfg.Transport == config.SHM {
			return fault.Argumentf("the transport is shm, but rank 0 (on %s) and rank %d (on %s) are on different hosts or "+
				"differ in GOMPI_HOST_ID: set GOMPI_TRANSPORT to auto", j.peers[0].Hostname, rank, p.Hostname)
		}
	}
	return nil
}

// findMachine gives the lowest rank whose Unix socket exists here.
func (j *joiner) findMachine() (int, error) {
	for rank := range j.rank {
		if err := j.peers[rank].probe(); err == nil {
			return rank, nil
		} else if !errors.Is(err, syscall.ECONNREFUSED) {
			return 0, fault.New(fault.ErrSystem, "rank %d cannot look for ranks on its host: %w", j.rank, route.Advise(err))
		}
	}
	return j.rank, nil
}
