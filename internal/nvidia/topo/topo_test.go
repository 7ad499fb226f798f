//go:build cgo

package topo_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/nvidia/topo"
)

func listGPUs(t *testing.T) []topo.GPU {
	t.Helper()
	cudatest.Setup(t)
	gpus, err := topo.GPUs()
	if err != nil || len(gpus) == 0 {
		t.Fatalf("got %v, %v", gpus, err)
	}
	return gpus
}

func TestNVMLAndCUDAAgree(t *testing.T) {
	gpus := listGPUs(t)
	info, err := cuda.Describe(0)
	if err != nil {
		t.Fatal(err)
	}
	if !slices.ContainsFunc(gpus, func(g topo.GPU) bool { return g.UUID == info.UUID && g.Name == info.Name }) {
		t.Errorf("CUDA's %s %v is not among %v", info.Name, topo.UUID(info.UUID), gpus)
	}
	if contexts := cudatest.Contexts(); contexts != nil {
		t.Errorf("contexts on %v", contexts)
	}
}

func TestLinks(t *testing.T) {
	if cudatest.Real() {
		t.Skip("knows the simulated machine")
	}
	gpus := listGPUs(t)
	if g := gpus[1]; g.UUID.String() != "GPU-b0b1b2b3-b4b5-b6b7-b8b9-babbbcbdbebf" || g.PCI != "0000:3a:00.0" {
		t.Errorf("the second GPU is %v", g)
	}
	for to, want := range map[topo.UUID]topo.Connection{
		gpus[0].UUID: {Path: topo.SameGPU, PeerAccess: true},
		gpus[1].UUID: {Path: topo.NVLink, PeerAccess: true},
		gpus[2].UUID: {Path: topo.PCIeAcrossSockets, PeerAccess: true},
		{1, 2, 3}:    {Path: topo.Unknown},
	} {
		if got := topo.Link(gpus[0].UUID, to); got != want {
			t.Errorf("to %v: got %v, want %v", to, got, want)
		}
	}
}

func TestSharedLibraryNeedsNoNVML(t *testing.T) {
	if cudatest.Real() {
		t.Skip("needs a Go toolchain and the simulated machine")
	}
	run := func(env []string, command ...string) string {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Env = env
		output, err := cmd.CombinedOutput()
		if err != nil {
			t.Fatalf("%v: %v\n%s", command, err, output)
		}
		return string(output)
	}
	dir := t.TempDir()
	library, program := filepath.Join(dir, "libtopo.so"), filepath.Join(dir, "program")
	run(nil, "go", "build", "-buildmode=c-shared", "-o", library, "./testdata/library")
	run(nil, "gcc", "-o", program, "testdata/program.c", library)

	if got := run(append(cudatest.Environ(t), "LD_BIND_NOW=1"), program); got != "4" {
		t.Errorf("with NVML the program counts %s GPUs, want 4", got)
	}
	if err := os.WriteFile(filepath.Join(dir, "libnvidia-ml.so.1"), nil, 0o600); err != nil { // hides any real NVML
		t.Fatal(err)
	}
	if got := run([]string{"LD_LIBRARY_PATH=" + dir, "LD_BIND_NOW=1"}, program); got != "0" {
		t.Errorf("without NVML the program counts %s GPUs, want 0", got)
	}
}
