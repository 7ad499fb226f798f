package direct

import (
	"errors"
	"time"

	"github.com/gompi/gompi/internal/exec/device/gpu"
	"github.com/gompi/gompi/internal/exec/device/kernels"
	"github.com/gompi/gompi/internal/nvidia/topo"
	"github.com/gompi/gompi/internal/planning/algo"
)

// Setting up takes two steps, and each needs all ranks to have taken the one before. A rank exports
// its workspace. Then it maps those of the others, and says which it has reached. After that all
// ranks know which pairs have peer access.

// connection is what set-up has found.
type connection struct {
	mappings   *gpu.Mappings
	registered [][]byte
	connected  bool
	refusal    error // This rank cannot take the direct path at all.

	workspaces    [kernels.MaxRanks]uintptr
	hostWorkspace uintptr
	wakeFlags     uintptr
	mapped        uint16 // It has a bit for each rank with which this one has no peer access.

	devices         algo.Devices // All ranks find the same.
	anyShared       bool         // Some GPU has several ranks.
	here            int          // This rank's GPU has so many.
	multiprocessors int          // Each of them may use at least so many.
}

// Connect says why call number seq cannot take the direct path, or gives nil. It waits up to patience
// for the other ranks, unless one of them has begun that call on the host. It calls the driver.
func (p *Path) Connect(patience time.Duration, seq uint64) error {
	if p.connected || p.refusal != nil {
		return p.lane.Await(gpu.Connected, 0, seq)
	}
	if p.lane.Own().Status() == gpu.Exported {
		if err := p.lane.Await(gpu.Exported, patience, seq); err != nil {
			return err
		}
		if err := p.mapWorkspaces(); err != nil {
			return err
		}
	}
	if err := p.lane.Await(gpu.Connected, patience, seq); err != nil {
		return err
	}
	p.survey()
	if p.refusal = p.pinSharedMemory(); p.refusal != nil {
		p.lane.Own().SetStatus(gpu.Withdrawn)
		p.lane.WarnOnce("collectives on CUDA buffers will go through a host thread", p.refusal.Error())
		return p.refusal
	}
	p.connected = true
	p.lane.Log.Info("the GPUs are connected", "device", p.lane.GPU.Ordinal, "path", p.ID(), "ranks_on_device", p.here, "take_turns", p.devices.TakeTurns)
	return nil
}

func (p *Path) mapWorkspaces() error {
	var reaches, fast uint16
	for rank, peer := range p.lane.Peers {
		address, err := p.mappings.Map(rank)
		switch {
		case errors.Is(err, gpu.ErrLater):
			return err
		case err == nil:
			p.workspaces[rank], reaches = address, reaches|1<<rank
			if path := topo.Link(p.lane.GPU.Info.UUID, peer.State().Export.UUID).Path; path == topo.SameGPU || path == topo.NVLink {
				fast |= 1 << rank
			}
		case !errors.Is(err, gpu.ErrTurnedOff):
			p.lane.WarnOnce("collectives with some ranks will go through pinned host memory", err.Error())
		}
	}
	own := p.lane.Own()
	own.Reaches, own.ReachesFast = reaches, fast
	own.SetStatus(gpu.Connected)
	return nil
}

// survey reads what the ranks have said of their GPUs. A pair has peer access only if each of its
// ranks has reached the other.
func (p *Path) survey() {
	own, everyone := p.lane.Own(), uint16(1<<p.lane.Size-1)
	p.devices, p.multiprocessors = algo.Devices{Size: p.lane.Size, OneGPU: true, FastLinks: true}, own.Export.Multiprocessors
	for rank, peer := range p.lane.Peers {
		s := peer.State()
		if own.Reaches>>rank&(s.Reaches>>p.lane.Rank)&1 == 0 {
			p.mapped |= 1 << rank
		}
		p.devices.ThroughHost = p.devices.ThroughHost || s.Reaches != everyone
		p.devices.FastLinks = p.devices.FastLinks && s.ReachesFast == everyone
		if s.Export.UUID == own.Export.UUID {
			p.here, p.multiprocessors = p.here+1, min(p.multiprocessors, s.Export.Multiprocessors)
		} else {
			p.devices.OneGPU = false
		}
		for _, other := range p.lane.Peers[:rank] {
			if a, b := &s.Export, &other.State().Export; a.UUID == b.UUID {
				p.anyShared = true
				p.devices.TakeTurns = p.devices.TakeTurns || a.TakesTurnsWith(b)
			}
		}
	}
}

// pinSharedMemory lets the kernels reach the wake flags and the workspaces in host memory.
func (p *Path) pinSharedMemory() (err error) {
	page := p.lane.Peers[0].Page
	if p.wakeFlags, err = p.lane.GPU.Register(page); err != nil {
		return err
	}
	p.registered = append(p.registered, page)
	for rank, peer := range p.lane.Peers {
		address := &p.workspaces[rank]
		if rank == p.lane.Rank && p.mapped != 0 {
			address = &p.hostWorkspace
		} else if p.mapped>>rank&1 == 0 {
			continue
		}
		if *address, err = p.lane.PinStaging(rank); err != nil {
			return err
		}
		p.registered = append(p.registered, peer.Staging)
	}
	return nil
}
