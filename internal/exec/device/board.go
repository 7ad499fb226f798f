package device

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/gompi/gompi/internal/base/forksafe"
	"github.com/gompi/gompi/internal/nvidia/topo"
)

// Board is a rank's notices to the others on its host, for one lane, in shared memory.
type Board struct {
	// bells wake parked streams, for eager calls and for replays. Only rank 0's are used.
	bells [2][MaxRanks]atomic.Uint32
	// OnHost is the latest call that the rank began with the host executor, and Direct the latest
	// that it finished on the direct path.
	OnHost, Direct atomic.Uint64
	_              [6]uint64
	offer          atomic.Uint32
	card           card
}

// The values of Board.offer.
const (
	offerNone = iota
	offerMade
	offerWithdrawn // the rank cannot take the direct path
)

// card says how to map a rank's area. It is written once, before the offer.
type card struct {
	handle   [64]byte
	uuid     [16]byte
	serial   uint64
	process  uint64
	exported bool
	mps      bool
}

// BoardAt reads a page of shared memory as a Board.
func BoardAt(page []byte) *Board {
	return (*Board)(unsafe.Pointer(&page[:unsafe.Sizeof(Board{})][0]))
}

// Neighbour is the page that holds the Board of a rank on this host.
type Neighbour []byte

func (n Neighbour) board() *Board { return BoardAt(n) }

func (b *Board) publish(a *area) {
	handle, err := a.gpu.Export(a.address)
	b.card = card{handle: handle, uuid: a.gpu.Info.UUID, serial: a.serial, process: forksafe.Process, exported: err == nil, mps: a.gpu.Info.MPS}
	b.offer.Store(offerMade)
}

// mapping is a neighbour's area as this rank's kernels see it.
type mapping struct {
	address  uintptr
	borrowed *area // if the neighbour is in this process
}

// open maps the area that a neighbour offered. It calls the driver.
func (g *GPU) open(n Neighbour) (mapping, error) {
	offered := &n.board().card
	if link := topo.Link(g.Info.UUID, offered.uuid); link.Path != topo.Unknown && !link.PeerAccess {
		return mapping{}, fmt.Errorf("the GPUs have no peer access over their link (%v)", link.Path)
	}
	if offered.process != forksafe.Process {
		if !offered.exported {
			return mapping{}, errors.New("its driver has no CUDA IPC")
		}
		address, err := g.Import(offered.handle)
		return mapping{address: address}, err
	}
	a := borrowArea(offered.serial)
	if a == nil {
		return mapping{}, errors.New("it has closed the group")
	}
	if a.gpu != g {
		if err := g.EnablePeer(a.gpu.Device); err != nil {
			return mapping{}, errors.Join(err, a.release())
		}
	}
	return mapping{a.address, a}, nil
}

func (g *GPU) shut(m mapping) error {
	if m.borrowed != nil || m.address == 0 {
		return m.borrowed.release()
	}
	return g.Unimport(m.address)
}
