package cudatest

import (
	_ "embed"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/nvidia/cuda"
)

const notReady Code = 600

// Idle reports whether everything enqueued on the stream has run.
func Idle(t testing.TB, d *cuda.Device, stream uintptr) bool {
	t.Helper()
	err := callOn(d, "cuStreamQuery", stream)
	if !errors.Is(err, notReady) {
		must(t, err)
	}
	return err == nil
}

// gates is never unregistered, since that would wait for streams.
var gates struct {
	sync.Mutex
	free    []byte
	address uintptr
}

// Hold parks the stream until release is called, from any goroutine, or the test ends.
func Hold(t testing.TB, d *cuda.Device, stream uintptr) (release func()) {
	t.Helper()
	gates.Lock()
	defer gates.Unlock()
	if len(gates.free) == 0 {
		memory, err := unix.Mmap(-1, 0, 1<<16, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
		must(t, err)
		gates.address, err = d.Register(memory)
		must(t, err)
		gates.free = memory
	}
	gate := (*atomic.Uint32)(unsafe.Pointer(&gates.free[0]))
	must(t, d.WaitValue(stream, gates.address, 1))
	gates.free, gates.address = gates.free[4:], gates.address+4
	release = func() { gate.Store(1) }
	t.Cleanup(release)
	return release
}

//go:generate python3 ../../../exec/device/kernels/generate.py probe.cu

// ProbePTX has the kernels probe_add and probe_assert, which take AddParams.
//
//go:embed probe.ptx
var ProbePTX []byte

// AddParams asks for To[i] = From[i] + Addend on Count words of 32 bits.
type AddParams struct {
	To, From      uintptr
	Count, Addend uint32
}

// LoadAdd loads probe_add anew, as an application's first use of a kernel does, and gives a function
// that enqueues it.
func LoadAdd(t testing.TB, d *cuda.Device) func(stream uintptr, p AddParams) error {
	t.Helper()
	kernels, err := d.Kernel(ProbePTX, "probe_add")
	must(t, err)
	return func(stream uintptr, p AddParams) error {
		return d.Launch(kernels[0], 4, 64, stream, unsafe.Pointer(&p))
	}
}

// LoadAssert gives a function that enqueues a kernel whose assertion fails.
func LoadAssert(t testing.TB, d *cuda.Device) func(stream uintptr) error {
	t.Helper()
	kernels, err := d.Kernel(ProbePTX, "probe_assert")
	must(t, err)
	return func(stream uintptr) error { return d.Launch(kernels[0], 1, 1, stream, unsafe.Pointer(new(AddParams))) }
}

// GreenStream makes a stream in a green context that has as few multiprocessors as can be.
func GreenStream(t testing.TB, d *cuda.Device) (stream uintptr) {
	t.Helper()
	must(t, WithDevice(d.Ordinal, func() (err error) {
		stream, err = greenStream(d.Ordinal)
		return err
	}))
	return stream
}

// Graph is an instantiated CUDA graph.
type Graph struct {
	device   *cuda.Device
	instance uint64
}

// Capture records what enqueue puts on the stream, in global mode as PyTorch does.
func Capture(d *cuda.Device, stream uintptr, enqueue func() error) (*Graph, error) {
	const globalMode = 0
	g := &Graph{device: d}
	err := WithDevice(d.Ordinal, func() error {
		if err := Call("cuStreamBeginCapture_v2", stream, globalMode); err != nil {
			return err
		}
		var graph uint64
		err := errors.Join(enqueue(), Call("cuStreamEndCapture", stream, &graph))
		if err == nil {
			err = Call("cuGraphInstantiateWithFlags", &g.instance, graph, 0)
		}
		if graph != 0 {
			err = errors.Join(err, Call("cuGraphDestroy", graph))
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return g, nil
}

// Launch enqueues a replay.
func (g *Graph) Launch(stream uintptr) error {
	return callOn(g.device, "cuGraphLaunch", g.instance, stream)
}

// Destroy ends the graph's life once its replays have run.
func (g *Graph) Destroy() error { return callOn(g.device, "cuGraphExecDestroy", g.instance) }
