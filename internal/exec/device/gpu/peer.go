package gpu

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/exec/device/kernels"
)

// Peer is the shared memory that a rank of this host has set aside for one lane's device side.
type Peer struct {
	// Page holds a PeerState.
	Page []byte
	// Staging serves as the rank's workspace for ranks with no peer access to its GPU, or in a group
	// that spans hosts says how far the rank has come. It takes no memory until it is used.
	Staging []byte
}

// State is what the rank says of itself.
func (p Peer) State() *PeerState {
	return (*PeerState)(unsafe.Pointer(&p.Page[:unsafe.Sizeof(PeerState{})][0]))
}

// PeerState is what a rank tells the others of its host about one lane.
type PeerState struct {
	// WakeFlags release parked streams, for eager calls and for replays. Only rank 0's are used.
	WakeFlags [2][kernels.MaxRanks]atomic.Uint32
	// OnHost is the latest call that the rank began with the host executor, and OnDevice the latest
	// that its kernels finished alone.
	OnHost, OnDevice atomic.Uint64
	_                [6]uint64

	status atomic.Uint32
	// The rank writes Export before it says Exported.
	Export Export
	// The rank writes these before it says Connected. They have a bit for each rank whose workspace
	// it has mapped, and for each such rank that is on the same GPU or across an NVLink.
	Reaches, ReachesFast uint16
	// importers holds the ID of each process that has the workspace mapped.
	importers [512]atomic.Int32
}

// Status is how far a rank has come in setting up a lane. It only rises.
type Status uint32

// The statuses.
const (
	Absent    Status = iota
	Expected         // The rank is about to export its workspace.
	Exported         // Other ranks may map the workspace.
	Connected        // The rank has mapped all the workspaces that it can.
	Withdrawn        // The rank's kernels take part in no more calls.
)

// Status gives the rank's status.
func (s *PeerState) Status() Status { return Status(s.status.Load()) }

// SetStatus is for the rank itself.
func (s *PeerState) SetStatus(status Status) { s.status.Store(uint32(status)) }

var errLatePeer = errors.New("some rank has yet to make a call on CUDA buffers")

// Await waits until every rank of this host has come as far as goal, for up to patience, or until one has
// begun call number seq on the host. Ranks that are expected get all the time that they need to load
// the kernels.
func (l *Lane) Await(goal Status, patience time.Duration, seq uint64) error {
	var deadline time.Time
	for {
		late, expected, onHost := false, false, false
		for rank, peer := range l.Peers {
			if peer.Page == nil {
				continue
			}
			s := peer.State()
			switch status := s.Status(); {
			case status == Withdrawn:
				return fmt.Errorf("rank %d has closed the group, or cannot pin its host's shared memory", rank)
			case status < goal:
				late, expected, onHost = true, expected || status == Expected, onHost || s.OnHost.Load() >= seq
			}
		}
		if !late {
			return nil
		}
		if deadline.IsZero() || expected {
			deadline = time.Now().Add(patience)
		}
		if onHost || l.Err() != nil || !time.Now().Before(deadline) {
			return errLatePeer
		}
		time.Sleep(200 * time.Microsecond)
	}
}

// Export describes a rank's GPU, and says how to map its workspace.
type Export struct {
	UUID            [16]byte
	Process         uint64
	Multiprocessors int
	MPS             bool

	hasHandle bool
	handle    [64]byte
	identity  uint64
	numaNode  int
}

// TakesTurnsWith reports whether two ranks share a GPU on which only one of them runs at a time.
func (e *Export) TakesTurnsWith(other *Export) bool {
	return e.UUID == other.UUID && e.Process != other.Process && (!e.MPS || !other.MPS)
}

// Export offers a workspace to the ranks of this host. It calls the driver.
func (l *Lane) Export(w *Workspace) {
	info, own := &l.GPU.Info, l.Own()
	handle, err := l.GPU.Export(w.Address)
	own.Export = Export{
		UUID: info.UUID, Process: forksafe.Process, Multiprocessors: info.Multiprocessors, MPS: info.MPS,
		hasHandle: err == nil, handle: handle, identity: w.identity, numaNode: l.GPU.numaNode(),
	}
	own.SetStatus(Exported)
}

// PinStaging lets kernels reach a rank's Staging, which comes to lie near that rank's GPU. The
// caller unregisters it. It calls the driver.
func (l *Lane) PinStaging(rank int) (address uintptr, err error) {
	peer := l.Peers[rank]
	preferNode(peer.Staging, peer.State().Export.numaNode)
	if err := l.PopulateStaging(rank); err != nil {
		return 0, err
	}
	return l.GPU.Register(peer.Staging)
}

// PopulateStaging takes the pages of a rank's Staging now, where a lack of memory is an error and not
// a SIGBUS. Kernels before 5.14 lack the advice for that.
func (l *Lane) PopulateStaging(rank int) error {
	staging := l.Peers[rank].Staging
	if err := unix.Madvise(staging, unix.MADV_POPULATE_WRITE); err != nil && !errors.Is(err, unix.EINVAL) {
		return fault.New(fault.ErrSystem, "there is no memory for %d bytes of shared staging: %w", len(staging), err)
	}
	return nil
}

// addImporter keeps the rank from freeing its workspace until the result is set to 0. It gives nil
// if that is too late.
func (s *PeerState) addImporter() *atomic.Int32 {
	for i := range s.importers {
		if slot := &s.importers[i]; slot.CompareAndSwap(0, int32(os.Getpid())) {
			if s.Status() != Withdrawn {
				return slot
			}
			slot.Store(0)
			break
		}
	}
	return nil
}

// hasImporters reports whether a process that is still alive has the workspace mapped.
func (s *PeerState) hasImporters() bool {
	for i := range s.importers {
		if pid := s.importers[i].Load(); pid != 0 && !errors.Is(unix.Kill(int(pid), 0), unix.ESRCH) {
			return true
		}
	}
	return false
}
