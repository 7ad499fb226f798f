package gpu

import (
	"errors"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/exec/device/kernels"
	"github.com/gompi/gompi/internal/nvidia/topo"
)

// ErrLater says that a workspace cannot be mapped without waiting for a stream. A later try may work.
var ErrLater = errors.New("peer access cannot be set up while calls are in flight")

// ErrTurnedOff is why nothing is mapped when the user has said so.
var ErrTurnedOff = errors.New("GOMPI_P2P is off")

var errPeerClosed = errors.New("the peer has closed the group")

// probeWait is how long Map waits for a probe, which may be behind a parked stream.
const probeWait = 100 * time.Millisecond

// Mappings is the workspaces of a lane's peers, as this rank's kernels see them. Its methods call
// the driver.
type Mappings struct {
	lane    *Lane
	signals Pinned
	byRank  []mapping
	probing *mapping // A lane has one probe in flight at most.
}

type mapping struct {
	address  uintptr
	borrowed *Workspace    // It is set if the peer is in this process,
	importer *atomic.Int32 // and this is set if it is in another.
	proved   bool
	err      error
}

// NewMappings maps nothing yet. Probes report to the lane's kernels.Signals.
func (l *Lane) NewMappings(signals Pinned) *Mappings {
	return &Mappings{lane: l, signals: signals, byRank: make([]mapping, l.Size)}
}

// Map gives the address of the workspace that a rank has exported, once a test has shown that
// kernels can read and write it. Every error but ErrLater is final.
func (ms *Mappings) Map(rank int) (uintptr, error) {
	m, peer := &ms.byRank[rank], ms.lane.Peers[rank].State()
	if m.address == 0 && m.err == nil {
		if ms.lane.NoPeerAccess && rank != ms.lane.Rank {
			return 0, ErrTurnedOff
		}
		err := m.open(ms.lane.GPU, peer)
		if errors.Is(err, ErrLater) {
			return 0, err
		}
		m.err, m.proved = err, peer.Export.UUID == ms.lane.GPU.Info.UUID
	}
	if m.err == nil && !m.proved && !ms.probe(m, peer.Export.identity) {
		return 0, ErrLater
	}
	return m.address, m.err
}

func (m *mapping) open(g *GPU, peer *PeerState) (err error) {
	export := &peer.Export
	if link := topo.Link(g.Info.UUID, export.UUID); link.Path != topo.Unknown && !link.PeerAccess {
		return fmt.Errorf("the GPUs have no peer access over their link (%v)", link.Path)
	}
	if export.Process == forksafe.Process {
		w := borrowWorkspace(export.identity)
		if w == nil {
			return errPeerClosed
		}
		if err := enablePeerAccess(g, w.gpu); err != nil {
			return errors.Join(err, w.Release())
		}
		m.address, m.borrowed = w.Address, w
		return nil
	}
	if !export.hasHandle {
		return errors.New("the peer's driver has no CUDA IPC")
	}
	if m.importer = peer.addImporter(); m.importer == nil {
		return errPeerClosed
	}
	if m.address, err = g.Import(export.handle); err != nil {
		m.importer.Store(0)
	}
	return err
}

// probe tests a mapping, and reports whether the verdict is in.
func (ms *Mappings) probe(m *mapping, identity uint64) bool {
	g, result := ms.lane.GPU, &(*kernels.Signals)(unsafe.Pointer(&ms.signals.Bytes[0])).Probe
	for deadline := time.Now().Add(probeWait); !m.proved && m.err == nil; {
		switch {
		case ms.probing == nil:
			result.Store(kernels.ProbePending)
			params := kernels.ProbeParams{Signals: ms.signals.Address, PeerState: m.address, Identity: identity, Rank: uint32(ms.lane.Rank)}
			if m.err = g.Launch(g.probe, 1, 1, g.setup, unsafe.Pointer(&params)); m.err == nil {
				ms.probing = m
			}
		case result.Load() != kernels.ProbePending:
			if ms.probing.proved = result.Load() == kernels.ProbePassed; !ms.probing.proved {
				ms.probing.err = errors.New("the driver reports peer access, but a test value did not get through; see whether an IOMMU or PCIe ACS is on")
			}
			ms.probing = nil
		case time.Now().After(deadline):
			return false
		default:
			time.Sleep(20 * time.Microsecond)
		}
	}
	return true
}

// Close unmaps everything.
func (ms *Mappings) Close() (err error) {
	if ms.probing != nil {
		err = ms.lane.GPU.Synchronize(ms.lane.GPU.setup)
	}
	for _, m := range ms.byRank {
		if m.borrowed != nil {
			err = errors.Join(err, m.borrowed.Release())
		} else if m.address != 0 {
			err = errors.Join(err, ms.lane.GPU.Unimport(m.address))
			m.importer.Store(0)
		}
	}
	return err
}
