//go:build cgo

package cuda_test

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/expect"
)

func TestQuestionsLoadAndInitialiseNothing(t *testing.T) {
	if !freshProcess(t) {
		return
	}
	p := uintptr(unsafe.Pointer(&newPage(t)[0]))
	ask := func() {
		at, err := cuda.Locate(p)
		if _, current := cuda.CurrentOrdinal(); err != nil || at.Device || current || cuda.IsDeviceMemory(p) {
			t.Fatalf("host memory: %+v, %v; a context is current: %v", at, err, current)
		}
	}
	ask()
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	if strings.Contains(string(maps), "libcuda.so") {
		t.Fatal("the driver was loaded")
	}

	cudatest.Setup(t)
	ask()
	const notInitialized = cudatest.Code(3)
	if err := cudatest.Call("cuDeviceGetCount", new(uint64)); !errors.Is(err, notInitialized) {
		t.Fatalf("the driver was initialised: %v", err)
	}

	// The application goes on to use CUDA, without a word to this package.
	var device uint64
	must(t, cudatest.WithDevice(0, func() error { return cudatest.Call("cuMemAlloc_v2", &device, 64) }))
	if !cuda.IsDeviceMemory(uintptr(device)) {
		t.Fatal("the application's device memory counts as host memory")
	}
}

func TestNoDriver(t *testing.T) {
	simulatedOnly(t)
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "libcuda.so.1"), nil, 0o600)) // hides any real driver
	if freshProcess(t, "LD_LIBRARY_PATH="+dir) {
		_, err := cuda.Open(0)
		expect.Error(t, err, fault.ErrCUDA, "no usable CUDA driver", "libcuda.so.1")
	}
}

func TestNoVisibleDevice(t *testing.T) {
	if !freshProcess(t, "CUDA_VISIBLE_DEVICES=") {
		return
	}
	if count, err := cuda.Count(); count != 0 || err != nil {
		t.Fatalf("Count gave %d, %v", count, err)
	}
	_, err := cuda.Open(0)
	expect.Error(t, err, fault.ErrCUDA, "no CUDA device 0", "CUDA_VISIBLE_DEVICES")
	if at, err := cuda.Locate(uintptr(unsafe.Pointer(&newPage(t)[0]))); at.Device || err != nil {
		t.Fatalf("Locate gave %+v, %v", at, err)
	}
}

func TestOnlyTheOpenedDeviceGetsAContext(t *testing.T) {
	if !freshProcess(t) {
		return
	}
	cudatest.Setup(t)
	count, err := cuda.Count()
	must(t, err)
	for ordinal := range count {
		info, err := cuda.Describe(ordinal)
		must(t, err)
		if info.Name == "" || info.UUID == [16]byte{} || info.Multiprocessors <= 0 || info.Memory < 1<<30 {
			t.Errorf("device %d is %+v", ordinal, info)
		}
	}
	if version, err := cuda.DriverVersion(); err != nil || version < 12000 {
		t.Errorf("DriverVersion gave %d, %v", version, err)
	}
	if got := cudatest.Contexts(); got != nil {
		t.Fatalf("describing made contexts on %v", got)
	}

	d := cudatest.Open(t, count-1)
	add := cudatest.LoadAdd(t, d)
	p := newWords(t, d, 0)
	var threads sync.WaitGroup
	for range 16 {
		threads.Go(func() {
			if err := add(0, inPlace(p, 1, 1)); err != nil {
				t.Error(err)
			}
		})
	}
	threads.Wait()
	wantWords(t, d, 0, p, 16)
	if got := cudatest.Contexts(); !slices.Equal(got, []int{count - 1}) {
		t.Fatalf("contexts on %v, want only %d", got, count-1)
	}
	if again := cudatest.Open(t, count-1); again != d {
		t.Error("a second Open gave another Device")
	}
}

func TestCallersContextIsRestored(t *testing.T) {
	d := cudatest.Open(t, 0)
	count, err := cuda.Count()
	must(t, err)
	use := func() (int, bool) {
		newWords(t, d, 1)
		_, err := d.Alloc(1 << 44)
		expect.Error(t, err, fault.ErrCUDA, "cuMemAlloc failed with CUDA_ERROR_OUT_OF_MEMORY")
		return cuda.CurrentOrdinal()
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if ordinal, ok := use(); ok {
		t.Errorf("device %d was left current", ordinal)
	}
	for _, callers := range []int{0, count - 1} {
		must(t, cudatest.WithDevice(callers, func() error {
			if ordinal, ok := use(); !ok || ordinal != callers {
				return fmt.Errorf("the caller's device %d became %d, %v", callers, ordinal, ok)
			}
			return nil
		}))
	}
}

// The toolkit is under CUDA_HOME or /usr/local/cuda.
func TestABIMatchesTheToolkit(t *testing.T) {
	header := filepath.Join(cmp.Or(os.Getenv("CUDA_HOME"), "/usr/local/cuda"), "include", "cuda.h")
	for _, needed := range []string{header, "abi.h"} {
		if _, err := os.Stat(needed); err != nil {
			t.Skip(err)
		}
	}
	output, err := exec.Command("gcc", "-fsyntax-only", "-Werror", "-include", header, "testdata/abi.c").CombinedOutput()
	if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

func BenchmarkIsDeviceMemoryWithoutDriver(b *testing.B) {
	p := uintptr(unsafe.Pointer(b))
	for b.Loop() {
		cuda.IsDeviceMemory(p)
	}
}
