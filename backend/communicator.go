// Package backend is the communicator behind a pg.Group. It is not a stable API: use package pg.
//
// A communicator has lanes: its VCIs (vci.go), and one for send and receive (transfers.go). A lane
// is driven by one thread at a time, which is a caller that waits for it, or else the
// communicator's progress thread (driver.go, progress.go).
//
// A thread that holds several locks takes them in this order:
//
//  1. A lane's enqueue. Only callers take it, and they hold it across CUDA calls.
//  2. The deviceBinding's mu, the only other lock that is held across CUDA calls; or the health
//     monitor's, which is held while a failure halts the lanes.
//  3. A lane's drive.
//  4. A VCI's mu.
//
// Every other lock is held only briefly, and none of these four is taken under it. So a thread
// that holds drive or mu fails the group with health.Monitor.Raise, which does it on another
// goroutine. The express path is the one exception to "driving needs drive": it uses an idle VCI's
// executor and links under mu alone, which keeps anyone from giving the VCI something to drive.
package backend

import (
	"encoding/hex"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/gompi/gompi/internal/base/tasks"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/exec/device"
	"github.com/gompi/gompi/internal/health"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/observe/trace"
	"github.com/gompi/gompi/internal/planning/algo"
)

// communicator is one rank's state for one group. It only holds the parts together: no field is
// assigned once the group is open, and each part guards its own state.
type communicator struct {
	roster
	cfg      config.Config
	log      *slog.Logger
	id       mesh.GroupID
	network  *link.Network
	topology *algo.Topology

	health      health.Monitor
	driver      driver
	vcis        []*vci
	replayVCI   *vci // It is the last of vcis, or nil: see replay.go.
	transfers   *transferLane
	memory      sharedMemory
	connections *connections
	device      deviceBinding
	family      *family
	tasks       *tasks.Group

	trace     *trace.Writer // It is nil without GOMPI_TRACE.
	unpublish func()        // It hides the group from `gompi status`.
	timeout   atomic.Int64  // This time.Duration replaces cfg.Timeout.
	closed    sync.Once
}

// newCommunicator makes a group's parts, which take no descriptors or memory until open. members
// gives each rank's number in the job.
func newCommunicator(node *mesh.Node, cfg config.Config, id mesh.GroupID, members []int) *communicator {
	c := &communicator{roster: newRoster(node, members, cfg.JobRanks), cfg: cfg, id: id, network: cfg.Transport.Network(), tasks: tasks.New()}
	c.log = cfg.Log.With("group", c.name(), "rank", c.rank)
	c.timeout.Store(int64(cfg.Timeout))
	c.topology = algo.NewTopology(c.hosts, c.network.Prices)
	vcis := cfg.VCIs
	if device.NeedsHostThread(c.size, c.topology.Hosts()) {
		vcis++
	}
	c.memory.init(&c.roster, c.topology, cfg, vcis+1)
	c.connections = newConnections(c)
	watched := make([]health.VCI, vcis)
	for index := range vcis {
		c.vcis = append(c.vcis, newVCI(c, index))
		watched[index] = c.vcis[index]
	}
	if vcis > cfg.VCIs {
		c.replayVCI = c.vcis[cfg.VCIs]
	}
	c.transfers = newTransferLane(c, vcis)
	c.driver.init(c)
	c.health.Init(health.Config{
		Rank: c.rank, Size: c.size, JobRanks: c.jobRanks, Node: node, Members: members, Heartbeat: cfg.Heartbeat, Log: c.log,
		Group: monitored{c}, VCIs: watched, Connector: c.connections.connector, Tasks: c.tasks,
	})
	return c
}

func (c *communicator) name() string { return hex.EncodeToString(c.id[:4]) }

func (c *communicator) currentTimeout() time.Duration { return time.Duration(c.timeout.Load()) }
