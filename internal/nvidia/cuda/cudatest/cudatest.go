// Package cudatest gives tests a CUDA driver: the simulated one, or with GOMPI_TEST_GPU=1 the real
// one. It also plays the application's part, with what gompi itself never does: setting a device,
// running compute, capturing graphs. Everything but Live works on both drivers.
package cudatest

import (
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"sync"
	"testing"

	"github.com/gompi/gompi/internal/nvidia/cuda"
)

// Settings of the simulated machine, for the environment of a child process.
const (
	NoPeerAccess     = "SIMULATED_CUDA_PEER_ACCESS=0"
	NVLinkOnly       = "SIMULATED_CUDA_PEER_ACCESS=nvlink"
	BrokenPeerAccess = "SIMULATED_CUDA_PEER_ACCESS=broken"
	MPS              = mpsVariable + "=1"
)

const mpsVariable = "SIMULATED_CUDA_MPS"

// Real reports whether tests run on a real GPU.
func Real() bool { return os.Getenv("GOMPI_TEST_GPU") == "1" }

// Load loads the driver without initialising it, for TestMain or a child process. It must come
// before any use of packages cuda and topo.
func Load() error { return loadOnce() }

var loadOnce = sync.OnceValue(func() error {
	if Real() {
		return loadLibrary("libcuda.so.1")
	}
	dir, err := Dir()
	if err != nil {
		return err
	}
	if err := loadLibrary(filepath.Join(dir, "libnvidia-ml.so.1")); err != nil {
		return err
	}
	return loadLibrary(filepath.Join(dir, "libcuda.so.1"))
})

// Setup is Load for one test, which it skips in a build without cgo.
func Setup(t testing.TB) {
	t.Helper()
	if !hasCgo {
		t.Skip("CUDA needs cgo")
	}
	must(t, Load())
}

// Open is Setup and cuda.Open. It skips the test if the machine has too few GPUs.
func Open(t testing.TB, ordinal int) *cuda.Device {
	t.Helper()
	Setup(t)
	count, err := cuda.Count()
	must(t, err)
	if count > 0 && ordinal >= count {
		t.Skipf("needs %d GPUs and there are %d", ordinal+1, count)
	}
	d, err := cuda.Open(ordinal)
	must(t, err)
	return d
}

// Environ is this process's environment, changed so that a child finds the same driver.
func Environ(t testing.TB) []string {
	t.Helper()
	if Real() {
		return os.Environ()
	}
	path, err := Dir()
	must(t, err)
	if rest := os.Getenv("LD_LIBRARY_PATH"); rest != "" {
		path += ":" + rest
	}
	return append(os.Environ(), "LD_LIBRARY_PATH="+path)
}

// Contexts lists the devices on which this process has a context.
func Contexts() (ordinals []int) {
	for ordinal := 0; ; ordinal++ {
		var flags, active uint64
		if Call("cuDevicePrimaryCtxGetState", ordinal, &flags, &active) != nil {
			return ordinals
		}
		if active != 0 {
			ordinals = append(ordinals, ordinal)
		}
	}
}

// Usage is what this process holds. Each open cuda.Device has one stream for good, and the first
// Hold registers some memory for good.
type Usage struct {
	DeviceBytes, ImportedBytes, RegisteredBytes uint64
	Streams, Events                             uint64
}

// Live gives the present usage. Only the simulated driver knows it.
func Live() (u Usage, known bool) {
	known = Call("simulated_live_bytes", &u.DeviceBytes, &u.ImportedBytes, &u.RegisteredBytes) == nil &&
		Call("simulated_live_handles", &u.Streams, &u.Events) == nil
	return u, known
}

// WithDevice runs f on one thread, with a device's context current as after cudaSetDevice.
func WithDevice(ordinal int, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var context uint64
	if err := Call("cuInit", 0); err != nil {
		return err
	}
	if err := Call("cuDevicePrimaryCtxRetain", &context, ordinal); err != nil {
		return err
	}
	if err := Call("cuCtxPushCurrent_v2", context); err != nil {
		return err
	}
	defer func() { _ = Call("cuCtxPopCurrent_v2", &context) }()
	return f()
}

func callOn(d *cuda.Device, name string, args ...any) error {
	return WithDevice(d.Ordinal, func() error { return Call(name, args...) })
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Code is a CUresult in an error of Call, or -1 if the driver lacks the function.
type Code int

func (c Code) Error() string { return "CUDA error " + strconv.Itoa(int(c)) }
