package backend

import (
	"context"
	"errors"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/control"
	"github.com/gompi/gompi/internal/exec/device"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/shm"
	"github.com/gompi/gompi/internal/planning/algo"
)

// sharedMemory is the segments of the group's ranks on this host. It needs no lock: each segment
// is set once, by the goroutine that connects its rank, before the group opens.
type sharedMemory struct {
	*roster
	geometry shm.Geometry
	// maxTile is the largest tile of a collective that all the group's links can carry.
	maxTile   int
	segments  []*shm.Segment // By local index.
	segmentFD int            // Open until every local peer has mapped this rank's segment, or -1.
}

func (m *sharedMemory) init(r *roster, topology *algo.Topology, cfg config.Config, lanes int) {
	m.roster, m.segments, m.segmentFD = r, make([]*shm.Segment, r.localRanks), -1
	m.geometry = shm.NewGeometry(r.localRanks, topology.MaxLocal(), lanes)
	m.geometry.FirstCount = cfg.Tuning.CounterStart
	m.geometry.DeviceBytes = device.SharedBytes(r.size, topology.Hosts())
	if cfg.Tuning.SlotBytes > 0 {
		m.geometry.SlotBytes = min(m.geometry.SlotBytes, (cfg.Tuning.SlotBytes+15)&^15)
	}
	// Where no two ranks share a host, no tile of a collective passes through a slot.
	if m.maxTile = m.geometry.SlotBytes; topology.MaxLocal() == 1 && cfg.Tuning.SlotBytes == 0 {
		m.maxTile = link.MaxTile
	}
}

// own is this rank's segment, or nil before create.
func (m *sharedMemory) own() *shm.Segment { return m.segments[m.localIndex[m.rank]] }

func (m *sharedMemory) create() (err error) {
	m.segments[m.localIndex[m.rank]], m.segmentFD, err = shm.Create(&m.geometry)
	return m.named(err)
}

// exchange gives a peer on this host this rank's segment, and maps the peer's.
func (m *sharedMemory) exchange(ctx context.Context, peer int, channel *control.Channel) error {
	theirs, err := channel.Swap(ctx, []int{m.segmentFD, int(m.own().Bell)})
	if err == nil {
		m.segments[m.localIndex[peer]], err = shm.Attach(&m.geometry, theirs[0], shm.Bell(theirs[1]))
		_ = unix.Close(theirs[0])
	} else if !errors.Is(err, fault.ErrSystem) {
		return fault.New(fault.ErrPeerLost, "rank %d went away while the group was being made: %w", peer, err)
	}
	return m.named(err)
}

// closeDescriptor follows the last exchange.
func (m *sharedMemory) closeDescriptor() {
	if m.segmentFD >= 0 {
		_ = unix.Close(m.segmentFD)
		m.segmentFD = -1
	}
}

// openLane takes the memory of a lane's mailboxes, and gives the lane its links on this host.
func (m *sharedMemory) openLane(l *lane) (err error) {
	l.links.Shared, err = shm.OpenLane(&m.geometry, m.segments, m.localIndex[m.rank], l.index)
	return m.named(err)
}

// named begins an error of package shm with this rank, since other ranks will show it too.
func (m *sharedMemory) named(err error) error {
	if err == nil {
		return nil
	}
	return fault.New(fault.Class(err), "rank %d %s", m.rank, fault.Text(err))
}

func (m *sharedMemory) unmap() {
	for _, segment := range m.segments {
		if segment != nil {
			segment.Close()
		}
	}
}
