// Package backend is the communicator behind a pg.Group. It is not a stable API: use package pg.
//
// A communicator has lanes: its VCIs, and one for send and receive. A lane is driven by one thread
// at a time, which is a caller that waits for it, or else the communicator's progress thread.
//
// Locks, outermost first: a lane's enqueue, failing, a lane's drive, a VCI's mu, the
// communicator's mu. Only enqueue is ever held across a CUDA call, and only callers take it.
package backend

import (
	"context"
	"encoding/hex"
	"log/slog"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/exec/device"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/fabric"
	"github.com/gompi/gompi/internal/link/shm"
	"github.com/gompi/gompi/internal/observe/trace"
	"github.com/gompi/gompi/internal/planning/algo"
)

// communicator is one rank's state for one group.
type communicator struct {
	// These are fixed once the group is open.
	cfg        config.Config
	log        *slog.Logger
	node       *mesh.Node
	id         mesh.GroupID
	family     *family
	members    []int // each rank's number in the job
	rank, size int
	hosts      []int
	local      []int // each rank's index on this host, or -1
	topology   *algo.Topology
	geometry   shm.Geometry
	segments   []*shm.Segment // by local index
	bell       shm.Bell
	pace       pace
	board      *control.Switchboard
	graveyard  *control.Graveyard // one for all groups of a node
	vcis       []*vci
	transfers  *transferLane
	lanes      []*lane
	trace      *trace.Writer
	withdraw   func()

	timeoutNanos atomic.Int64

	gpu    atomic.Pointer[device.GPU]
	bindMu sync.Mutex

	sleep   atomic.Int32
	stopped atomic.Bool
	rounds  rounds

	failing      sync.Mutex
	failure      atomic.Pointer[error]
	failed       chan struct{} // closed once every call in flight has been ended
	reported     atomic.Bool   // the caller knows of the failure
	struck       atomic.Bool   // it ended some call
	struckStream atomic.Bool   // on device buffers
	aborted      bool          // by this rank's caller; guarded by failing
	closed       sync.Once

	// ctx ends, and tasks are waited for, at teardown.
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup

	mu         sync.Mutex
	neighbours map[int]*neighbour
	missing    int           // neighbours yet to connect
	assembled  chan struct{} // closed when there are none
	memfd      int           // of this rank's segment, until then
	lost       []int
	firstLoss  error            // what became of the first of them that this rank found
	news       *control.Message // of the failure, for neighbours that connect after it
	tornDown   bool
}

func newCommunicator(node *mesh.Node, cfg config.Config, id mesh.GroupID, members []int, rank int) *communicator {
	c := &communicator{
		cfg: cfg, node: node, id: id, members: members, rank: rank, size: len(members), memfd: -1,
		failed: make(chan struct{}), assembled: make(chan struct{}), neighbours: map[int]*neighbour{},
	}
	c.timeoutNanos.Store(int64(cfg.Timeout))
	c.log = cfg.Log.With("group", c.name(), "rank", rank)
	c.ctx, c.cancel = context.WithCancel(context.Background())
	here, onHost := node.Member(node.Rank()), 0
	for _, member := range members {
		host := node.Member(member).Host
		c.hosts, c.local = append(c.hosts, host), append(c.local, -1)
		if host == here.Host {
			c.local[len(c.local)-1] = onHost
			onHost++
		}
	}
	c.topology = algo.NewTopology(c.hosts)
	c.geometry = shm.NewGeometry(onHost, c.topology.MaxLocal(), cfg.VCIs+1)
	if c.geometry.FirstCount = cfg.Tuning.CounterStart; cfg.Tuning.SlotBytes > 0 {
		c.geometry.SlotBytes = min(c.geometry.SlotBytes, (cfg.Tuning.SlotBytes+15)&^15)
	}
	c.segments = make([]*shm.Segment, onHost)
	c.pace = choosePace(node, runtime.NumCPU())
	for index := range cfg.VCIs {
		c.vcis = append(c.vcis, newVCI(c, index))
	}
	c.transfers = newTransferLane(c, cfg.VCIs)
	c.board = control.NewSwitchboard(node, id, members, (*operator)(c))
	return c
}

func (c *communicator) name() string { return hex.EncodeToString(c.id[:4]) }

func (c *communicator) timeout() time.Duration { return time.Duration(c.timeoutNanos.Load()) }

// maxTile is what the group's links can carry. A group in which no two ranks share a host has no
// use for slots in its collectives.
func (c *communicator) maxTile() int {
	if c.topology.MaxLocal() == 1 && c.cfg.Tuning.SlotBytes == 0 {
		return link.MaxTile
	}
	return c.geometry.SlotBytes
}

// addLane gives an engine its links, which take no memory until openLane.
func (c *communicator) addLane(l *lane, e engine, index int) {
	l.engine, l.index = e, index
	l.fabric = fabric.New(c.rank, c.local, func(peer int) {
		c.board.Connect(peer, mesh.Purpose{Kind: control.ForData, Lane: uint16(index)})
	})
	c.lanes = append(c.lanes, l)
}

func (c *communicator) openLane(l *lane) (err error) {
	l.fabric.Shared, err = shm.OpenLane(&c.geometry, c.segments, c.local[c.rank], l.index)
	return err
}

// spawn runs a task that teardown waits for, unless teardown has begun.
func (c *communicator) spawn(task func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.tornDown {
		c.tasks.Go(task)
	}
}
