//go:build cgo

package cuda_test

import (
	"encoding/binary"
	"encoding/hex"
	"os"
	"testing"
	"unsafe"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/expect"
)

func TestKindsOfMemory(t *testing.T) {
	d := cudatest.Open(t, 0)
	device := newWords(t, d, make([]uint32, 256)...)
	pinned := newPage(t)
	register(t, d, pinned)
	var managed uint64
	const attachGlobal = 1
	must(t, cudatest.WithDevice(0, func() error { return cudatest.Call("cuMemAllocManaged", &managed, 4096, attachGlobal) }))
	defer func() { must(t, d.Free(uintptr(managed))) }()

	for _, c := range []struct {
		name string
		p    uintptr
		want cuda.Location
	}{
		{"null", 0, cuda.Location{}},
		{"pageable", uintptr(unsafe.Pointer(&newPage(t)[0])), cuda.Location{}},
		{"pinned", uintptr(unsafe.Pointer(&pinned[8])), cuda.Location{}},
		{"device", device + 1023, cuda.Location{Device: true, Start: device, Size: 1024}},
		{"managed", uintptr(managed) + 1, cuda.Location{Device: true, Managed: true, Start: uintptr(managed), Size: 4096}},
	} {
		if got, err := cuda.Locate(c.p); err != nil || got != c.want {
			t.Errorf("%s memory: Locate gave %+v, %v; want %+v", c.name, got, err, c.want)
		}
		if cuda.IsDeviceMemory(c.p) != c.want.Device {
			t.Errorf("%s memory: IsDeviceMemory is %v", c.name, !c.want.Device)
		}
	}
}

func TestZeroIgnoresAParkedDefaultStream(t *testing.T) {
	d := cudatest.Open(t, 0)
	p, stream := newWords(t, d, 1, 2, 3, 4), newStream(t, d)
	cudatest.Hold(t, d, 0)
	must(t, d.Zero(p+4, 8))
	wantWords(t, d, stream, p, 1, 0, 0, 4)
}

func TestKernelsReachRegisteredMemory(t *testing.T) {
	d := cudatest.Open(t, 0)
	add, page := cudatest.LoadAdd(t, d), newPage(t)
	host, p := register(t, d, page), newWords(t, d, 1, 2)
	must(t, add(0, cudatest.AddParams{To: host, From: p, Count: 2, Addend: 10}))
	must(t, add(0, cudatest.AddParams{To: p, From: host + 4, Count: 1}))
	wantWords(t, d, 0, p, 12, 2)
	if got := binary.NativeEndian.Uint32(page); got != 11 {
		t.Errorf("the host sees %d, want 11", got)
	}
	_, err := d.Register(page)
	expect.Error(t, err, fault.ErrCUDA, "cuMemHostRegister", "ALREADY_REGISTERED")
}

// exportTo runs the calling test again in a child, where it is given a handle of p.
func exportTo(t *testing.T, d *cuda.Device, p uintptr, env ...string) [64]byte {
	t.Helper()
	handle, err := d.Export(p)
	must(t, err)
	freshProcess(t, append(env, "CUDA_TEST_HANDLE="+hex.EncodeToString(handle[:]))...)
	return handle
}

func givenHandle(t *testing.T) [64]byte {
	t.Helper()
	handle, err := hex.DecodeString(os.Getenv("CUDA_TEST_HANDLE"))
	must(t, err)
	return [64]byte(handle)
}

func TestAnotherProcessImports(t *testing.T) {
	d := cudatest.Open(t, 0)
	if inChild() {
		p, err := d.Import(givenHandle(t))
		must(t, err)
		must(t, cudatest.LoadAdd(t, d)(0, inPlace(p, 3, 100)))
		must(t, d.Synchronize(0))
		must(t, d.Unimport(p))
		return
	}
	p := newWords(t, d, 1, 2, 3)
	handle := exportTo(t, d, p)
	wantWords(t, d, 0, p, 101, 102, 103)
	_, err := d.Import(handle)
	expect.Error(t, err, fault.ErrCUDA, "cuIpcOpenMemHandle")
}

func TestNoPeerAccess(t *testing.T) {
	simulatedOnly(t)
	first, second := cudatest.Open(t, 0), cudatest.Open(t, 1)
	if !inChild() {
		exportTo(t, first, newWords(t, first, 1), cudatest.NoPeerAccess)
		return
	}
	_, err := second.Import(givenHandle(t))
	expect.Error(t, err, fault.ErrCUDA, "PEER_ACCESS_UNSUPPORTED")
	expect.Error(t, second.EnablePeer(first), fault.ErrCUDA, "PEER_ACCESS_UNSUPPORTED")
	_, err = first.Import(givenHandle(t))
	must(t, err)
}

func TestPeersInOneProcess(t *testing.T) {
	first, second := cudatest.Open(t, 0), cudatest.Open(t, 1)
	err := first.EnablePeer(second)
	if err != nil && cudatest.Real() {
		t.Skip(err)
	}
	must(t, err)
	must(t, first.EnablePeer(second))
	must(t, first.EnablePeer(first))
	near, far := newWords(t, first, 0, 0), newWords(t, second, 5, 6)
	must(t, cudatest.LoadAdd(t, first)(0, cudatest.AddParams{To: near, From: far, Count: 2, Addend: 1}))
	wantWords(t, first, 0, near, 6, 7)
	if at, err := cuda.Locate(far); err != nil || at.Ordinal != 1 {
		t.Errorf("Locate gave %+v, %v", at, err)
	}
	if ordinal, _, err := first.StreamPlace(newStream(t, second)); err != nil || ordinal != 1 {
		t.Errorf("StreamPlace gave %d, %v", ordinal, err)
	}
}
