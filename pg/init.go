package pg

import (
	"context"
	"slices"
	"time"

	"github.com/gompi/gompi/backend"
	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
)

// Init joins a job and returns the group of all its ranks, once all have called Init. They may
// do so in any order. Settings come from the environment, as torchrun, mpirun, mpiexec, srun and
// `gompi run` leave it, and options override them. If nothing speaks of a job, the process is rank
// 0 of 1. ctx bounds Init alone, not the group.
func Init(ctx context.Context, options ...Option) (*Group, error) {
	cfg, err := config.Load(overrides(options))
	if err != nil {
		return nil, err
	}
	node, err := mesh.Join(ctx, cfg)
	if err != nil {
		return nil, fault.Renumbered(err, cfg.JobRanks)
	}
	return wrap(backend.Open(ctx, node, cfg))
}

// JoinGroup waits for a running group to call Grow, and returns the grown group. Its settings are those of
// Init, and the address may be that of any of the group's hosts. In Group.Ranks it gets the number
// that RANK or WithRank asks for if that is free, or else the lowest free one.
func JoinGroup(ctx context.Context, options ...Option) (*Group, error) {
	cfg, err := config.LoadUnranked(overrides(options))
	if err != nil {
		return nil, err
	}
	return wrap(backend.Join(ctx, cfg))
}

// NewTicket starts a rendezvous in this process, on a free port and with a fresh secret. The
// process that will be rank 0 calls it and hands the ticket to the others by any private means;
// then all, rank 0 too, call Init with WithTicket. A ticket serves one job, and expires if rank 0
// has not used it within the timeout.
//
// The rendezvous is closed to other hosts if the launcher put all ranks on this host, or if it
// does not say where they are and the address is loopback.
func NewTicket(options ...Option) (string, error) {
	cfg, err := config.LoadUnranked(overrides(options))
	if err != nil {
		return "", err
	}
	return mesh.NewTicket(cfg)
}

// An Option overrides a setting from the environment.
type Option func(*config.Overrides)

func overrides(options []Option) (o config.Overrides) {
	for _, option := range options {
		if option != nil {
			option(&o)
		}
	}
	return o
}

// WithRank sets this rank's number and the number of ranks, in place of RANK and WORLD_SIZE.
func WithRank(rank, size int) Option {
	return func(o *config.Overrides) { o.Rank, o.Size = &rank, &size }
}

// WithJobRanks is for ranks that are part of a larger job, of which gompi knows nothing. It gives
// each one's number there, for errors and for Group.Ranks.
func WithJobRanks(ranks []int) Option {
	return func(o *config.Overrides) { o.JobRanks = slices.Clone(ranks) }
}

// WithAddress says where rank 0 is, in place of MASTER_ADDR and MASTER_PORT. NewTicket ignores
// the port.
func WithAddress(host string, port int) Option {
	return func(o *config.Overrides) { o.Address, o.Port = &host, &port }
}

// WithTicket finds rank 0 by a ticket from NewTicket, in place of an address and a secret.
func WithTicket(ticket string) Option {
	return func(o *config.Overrides) { o.Ticket = &ticket }
}

// WithSecret sets the secret that admits a rank to the job, in place of GOMPI_SECRET.
func WithSecret(secret string) Option {
	return func(o *config.Overrides) { o.Secret = &secret }
}

// WithTimeout bounds Init and every wait for a peer, in place of GOMPI_TIMEOUT.
func WithTimeout(timeout time.Duration) Option {
	return func(o *config.Overrides) { o.Timeout = &timeout }
}

// WithDevice binds the rank to a CUDA device. Without it, the first device buffer decides.
func WithDevice(ordinal int) Option {
	return func(o *config.Overrides) { o.Device = &ordinal }
}

// WithVCIs sets the number of VCIs, the group's own included, in place of GOMPI_VCIS.
func WithVCIs(count int) Option {
	return func(o *config.Overrides) { o.VCIs = &count }
}

// WithTransport chooses "auto", "shm" or "tcp", in place of GOMPI_TRANSPORT.
func WithTransport(transport string) Option {
	return func(o *config.Overrides) { o.Transport = &transport }
}

// WithHostID makes ranks with different IDs act as different hosts, in place of GOMPI_HOST_ID.
func WithHostID(id string) Option {
	return func(o *config.Overrides) { o.HostID = &id }
}
