// Package health finds out that a group has failed, says why, and tells every rank.
//
// A Monitor learns of trouble from the lanes (Raise), from its neighbours' control channels
// (neighbours.go), from the silence of other hosts (cuts.go), and from its own periodic checks (watchdog.go). The first failure floods over
// the channels and halts the group on every rank (failure.go).
//
// A Monitor has two locks. failing is held while the group is halted, so it comes before the
// group's own locks. The lock of the neighbours is held for no call into the group.
package health

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gompi/gompi/internal/base/tasks"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/observe/record"
)

// Group is what a Monitor needs of the group that it watches.
type Group interface {
	// Halt ends every call with err. When it returns, no buffer is in use and no stream is parked.
	Halt(err error)
	// Record describes this rank, with up to depth of each VCI's latest calls.
	Record(depth int) record.Rank
	// Timeout is how long a call may wait without progress.
	Timeout() time.Duration
	// OverdueTransfer describes a send or receive that has waited for that long, or is empty.
	OverdueTransfer(now time.Time) string
	// Sockets visits the data sockets that lead to a peer through one interface.
	Sockets(peer int, through uint8, visit func(fd int))
	// PeerClosed notes that a rank has closed the group, and that all it sent has arrived.
	PeerClosed(rank int)
	// NeighboursClosed notes that no neighbour is left to bring news of the other ranks.
	NeighboursClosed()
	// Tick lets the group do its own periodic work, so that it needs no timer. It reports whether
	// the group is idle, and so will call Monitor.Wake before anything can wait for long.
	Tick() (idle bool)
}

// VCI is what a Monitor can see of one queue of collectives. Calls are numbered from 1.
type VCI interface {
	Counts() (issued, finished uint64)
	// LookUp gives a call that is unfinished or among the last HistoryDepth.
	LookUp(seq uint64) (Call, bool)
	// Observe gives the latest call, and for how long the VCI has been waiting without progress.
	Observe(now time.Time) (latest control.Progress, stalled time.Duration)
	// CheckDevice gives an error that a GPU has reported outside any call.
	CheckDevice() error
}

// HistoryDepth is how many calls a VCI remembers, to say in which one two ranks first differed.
const HistoryDepth = 256

// Call is a collective as every rank must have made it.
type Call struct {
	call.Signature
	// Hash covers this call and all before it on its VCI.
	Hash uint64
}

// Connector is the part of control.Connector that a Monitor uses.
type Connector interface {
	Ask(ctx context.Context, peer int) (record.Rank, error)
	Connecting(peer int) bool
}

// Config describes the group. None of it changes.
type Config struct {
	Rank, Size int
	// JobRanks gives the numbers by which the user knows the ranks outside this group.
	JobRanks  []int
	Node      *mesh.Node
	Members   []int // Each rank's number as Node knows it.
	Heartbeat time.Duration
	Log       *slog.Logger
	Group     Group
	VCIs      []VCI
	Connector Connector
	// Tasks runs the Monitor's goroutines.
	Tasks *tasks.Group
}

// Monitor is one rank's knowledge of its group's health.
type Monitor struct {
	cfg        Config
	neighbours neighbours
	woken      chan struct{}

	failing sync.Mutex
	aborted bool // This rank's caller aborted the group. failing guards it.
	failure atomic.Pointer[error]
	halted  chan struct{}

	reported      atomic.Bool // The caller has been told of the failure.
	failedACall   atomic.Bool
	failedAStream atomic.Bool // The failure ended a call on device buffers.
}

// Init prepares a zero Monitor, which can then lie within its group's own memory: every call reads Err.
func (m *Monitor) Init(cfg Config) {
	m.cfg, m.halted, m.neighbours.byRank = cfg, make(chan struct{}), map[int]*neighbour{}
	m.woken = make(chan struct{}, 1)
}
