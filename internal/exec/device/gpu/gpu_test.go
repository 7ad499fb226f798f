package gpu

import (
	"errors"
	"os/exec"
	"testing"
	"unsafe"

	"github.com/gompi/gompi/internal/exec/device/kernels"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestProbePassesOnlyOnTheMemoryThatWasExported(t *testing.T) {
	cudatest.Setup(t)
	l := &Lane{GPU: must(Bind(0)), Size: 1}
	signals, w := must(l.GPU.Pin(int(unsafe.Sizeof(kernels.Signals{})))), must(l.NewWorkspace(kernels.StateBytes))
	for identity, wantProved := range map[uint64]bool{w.identity: true, w.identity + 2: false} {
		ms, m := l.NewMappings(signals), &mapping{address: w.Address}
		for !ms.probe(m, identity) {
			t.Log("the probe is late")
		}
		if m.proved != wantProved || (m.err == nil) != wantProved {
			t.Errorf("with identity %#x for %#x: %+v", identity, w.identity, m)
		}
	}
	if err := errors.Join(w.Release(), l.GPU.Unpin(signals)); err != nil {
		t.Error(err)
	}
}

func TestAWorkspaceIsFreedOnceNoLiveProcessMapsIt(t *testing.T) {
	cudatest.Setup(t)
	l := &Lane{GPU: must(Bind(0)), Size: 1, Peers: []Peer{{Page: make([]byte, 4096)}}}
	w, gone := must(l.NewWorkspace(kernels.StateBytes)), exec.Command("true")
	if err := gone.Run(); err != nil {
		t.Fatal(err)
	}
	l.Export(w)
	l.Own().addImporter().Store(int32(gone.Process.Pid))
	alive, freed := l.Own().addImporter(), false
	l.Retire(w, func() { freed = true })
	if left := must(FreeRetired()); left != 1 || freed || l.Own().addImporter() != nil {
		t.Fatalf("with an importer, %d are left and freed is %v, or a new importer was let in", left, freed)
	}
	alive.Store(0)
	if left := must(FreeRetired()); left != 0 || !freed {
		t.Errorf("with no importer, %d are left and freed is %v", left, freed)
	}
}

type launcher struct{ idle bool }

func (l *launcher) Idle() bool { return l.idle }

func TestPeerAccessIsNotEnabledBehindALaunch(t *testing.T) {
	cudatest.Open(t, 1)
	a, b, l := must(Bind(0)), must(Bind(1)), new(launcher)
	b.AddLauncher(l)
	defer RemoveLauncher(l)
	if err := enablePeerAccess(a, b); !errors.Is(err, ErrLater) {
		t.Fatalf("with a launch in flight: %v", err)
	}
	l.idle = true
	if err := enablePeerAccess(a, b); err != nil {
		t.Skip(err) // Not all real GPUs have peer access.
	}
	l.idle = false
	if err := enablePeerAccess(b, a); err != nil {
		t.Errorf("the other direction was not enabled with the first: %v", err)
	}
}
