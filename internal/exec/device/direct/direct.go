// Package direct has the GPUs of one host run a collective by themselves, with no host thread.
//
// connect.go maps the other ranks' workspaces, lower.go turns a flat plan into the kernel's steps,
// and params.go fills in a call's lengths and addresses. This file launches the kernel, which is
// kernels/direct.cuh or kernels/low_latency.cuh, and watches for its end.
//
// Each pair of ranks uses peer access if it has any, and otherwise pinned host memory that both
// map. A rank's calls count as exec.Mapped if it has a peer of the second kind.
package direct

import (
	"errors"
	"time"
	"unsafe"

	"github.com/gompi/gompi/internal/data/call"
	"github.com/gompi/gompi/internal/exec"
	"github.com/gompi/gompi/internal/exec/device/copier"
	"github.com/gompi/gompi/internal/exec/device/gpu"
	"github.com/gompi/gompi/internal/exec/device/kernels"
	"github.com/gompi/gompi/internal/exec/host"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/nvidia/cuda"
)

// nap is how often the progress thread looks at calls that the GPU runs by itself.
const nap = time.Millisecond

// Path is the exec.Path of one VCI's direct calls. Its other methods are for the caller that holds
// the VCI's enqueue lock.
type Path struct {
	lane      *gpu.Lane
	workspace *gpu.Workspace
	copier    *copier.Copier
	fallback  fallback
	connection

	programs map[programKey]*program
	latest   *program
	layout   call.Layout

	// Prepare sets these for Enqueue.
	params                      kernels.CallParams
	kernel                      cuda.Kernel
	paramBytes, blocks, threads int
}

// New offers a workspace of WorkspaceBytes to the other ranks. staged takes over the calls that some
// rank runs on the host. It calls the driver.
func New(l *gpu.Lane, w *gpu.Workspace, c *copier.Copier, staged exec.Path) (*Path, error) {
	p := &Path{lane: l, workspace: w, copier: c, programs: map[programKey]*program{}}
	p.fallback, p.mappings = fallback{staged, p}, l.NewMappings(c.Pinned)
	// Stale memory must not pass for a flag.
	for _, r := range regions {
		if err := l.GPU.Zero(w.Address+uintptr(r.deviceAt+kernels.StateBytes), deviceInbox); err != nil {
			return nil, err
		}
	}
	if err := w.InitState(regions[replays].deviceAt, l.FirstCount); err != nil {
		return nil, err
	}
	l.Export(w)
	return p, nil
}

// Enqueue launches the call that was prepared last. It calls the driver.
func (p *Path) Enqueue(stream uintptr, launch uint32, seq, hash uint64) error {
	g, params := p.lane.GPU, &p.params
	params.Launch, params.Sequence = launch, uint32(seq)
	params.Key = uint32(hash) | 1 // Fresh memory holds zeros, which must not pass for an arrival.
	last := min(params.Rounds*uint32(params.BarriersPerRound), params.Parked)
	for params.Stage = 0; params.Stage <= last; params.Stage++ {
		if params.Stage > 0 {
			if err := g.WaitValue(stream, params.WakeFlags+4*uintptr(p.lane.Rank), 1); err != nil {
				return err
			}
		}
		if params.Stage == last {
			params.Flags |= kernels.CallLastLaunch
		}
		if err := g.LaunchPart(p.kernel, p.blocks, p.threads, stream, unsafe.Pointer(params), p.paramBytes); err != nil {
			return err
		}
	}
	return nil
}

// ID implements exec.Path.
func (p *Path) ID() exec.PathID {
	if p.mapped != 0 {
		return exec.Mapped
	}
	return exec.Direct
}

// Advance implements exec.Path. A rank cannot know what memory its peers will use. If one has begun
// the call on the host, the kernels cannot finish it, and this rank must run it on the host too.
func (p *Path) Advance(c *exec.Collective) (moved, finished bool, err error) {
	finished = p.copier.Finished(c.LastLaunch)
	if sender, sent, expected, found := p.OddBlock(); found {
		return false, false, host.SplitMismatch(sender, p.lane.Rank, sent, expected, c.Type.Size())
	}
	if finished {
		p.copier.Skip(c.LastLaunch)
		p.lane.Own().OnDevice.Store(c.Seq)
		return false, true, nil
	}
	for _, peer := range p.lane.Peers {
		// A rank whose kernels finished this call said so before it went on to a later one.
		if s := peer.State(); s.OnHost.Load() >= c.Seq && s.OnDevice.Load() < c.Seq {
			c.Path = &p.fallback
			return c.Path.Advance(c)
		}
	}
	return false, false, nil
}

// PrepareSleep implements exec.Path.
func (*Path) PrepareSleep(_ *exec.Collective, w *link.Watch) bool {
	w.Within(nap)
	return false
}

// FinishedAlone implements exec.Path.
func (p *Path) FinishedAlone(c *exec.Collective) bool {
	return p.copier.Finished(c.LastLaunch) && p.copier.Signals.OddSender.Load() == 0
}

// OddBlock reports a block of an uneven all_to_all whose sender gave it another length, in bytes.
func (p *Path) OddBlock() (sender, sent, expected int, found bool) {
	s := p.copier.Signals
	if sender = int(s.OddSender.Load()) - 1; sender < 0 {
		return 0, 0, 0, false
	}
	return sender, s.OddSent, s.OddExpected, true
}

// fallback is the staged path for a call whose kernel is already on the stream, and serves as the copier.
type fallback struct {
	exec.Path
	direct *Path
}

func (f *fallback) Advance(c *exec.Collective) (moved, finished bool, err error) {
	released := f.direct.copier.Released(c.LastLaunch)
	moved, finished, err = f.Path.Advance(c)
	if !released && f.direct.copier.Released(c.LastLaunch) {
		f.direct.wake(eagerCalls)
	}
	return moved, finished, err
}

func (p *Path) wake(region int) { p.lane.Peers[0].State().WakeFlags[region][p.lane.Rank].Store(1) }

// Abort releases the streams that are parked at a barrier. The copier must have been aborted.
func (p *Path) Abort() {
	p.wake(eagerCalls)
	p.wake(replays)
}

// DisableReplays makes every later replay of a graph do nothing. It calls the driver.
func (p *Path) DisableReplays() error { return p.workspace.MarkAborted(regions[replays].deviceAt) }

// Close unmaps the other ranks' memory. It calls the driver.
func (p *Path) Close() error {
	err := p.mappings.Close()
	for _, mem := range p.registered {
		err = errors.Join(err, p.lane.GPU.Unregister(mem))
	}
	return err
}
