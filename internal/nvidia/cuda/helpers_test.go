//go:build cgo

package cuda_test

import (
	"context"
	"encoding/binary"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
)

const patience = 30 * time.Second

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func simulatedOnly(t *testing.T) {
	t.Helper()
	if cudatest.Real() {
		t.Skip("tests the simulated driver")
	}
}

func inChild() bool { return os.Getenv("CUDA_TEST_CHILD") != "" }

// runChild runs the calling test again in a new process, which has not loaded the driver.
func runChild(t *testing.T, env ...string) (string, error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	child := exec.CommandContext(ctx, os.Args[0], "-test.v", "-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$")
	child.Env = slices.Concat(cudatest.Environ(t), env, []string{"CUDA_TEST_CHILD=1", "GORACE=atexit_sleep_ms=0"})
	output, err := child.CombinedOutput()
	return string(output), err
}

// freshProcess is true in a new process for the calling test, and false once that has passed.
func freshProcess(t *testing.T, env ...string) bool {
	t.Helper()
	if inChild() {
		return true
	}
	if output, err := runChild(t, env...); err != nil || !strings.Contains(output, "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, output)
	}
	return false
}

func newStream(t testing.TB, d *cuda.Device) uintptr {
	t.Helper()
	stream, err := d.NewStream()
	must(t, err)
	t.Cleanup(func() { must(t, d.DestroyStream(stream)) })
	return stream
}

func newEvent(t *testing.T, d *cuda.Device) uintptr {
	t.Helper()
	event, err := d.NewEvent()
	must(t, err)
	t.Cleanup(func() { must(t, d.DestroyEvent(event)) })
	return event
}

// newWords gives device memory that holds these words.
func newWords(t testing.TB, d *cuda.Device, words ...uint32) uintptr {
	t.Helper()
	p, err := d.Alloc(4 * len(words))
	must(t, err)
	t.Cleanup(func() { must(t, d.Free(p)) })
	bytes, err := binary.Append(nil, binary.NativeEndian, words)
	must(t, err)
	must(t, d.Upload(0, p, bytes))
	return p
}

func wantWords(t *testing.T, d *cuda.Device, stream, p uintptr, want ...uint32) {
	t.Helper()
	bytes, got := make([]byte, 4*len(want)), make([]uint32, len(want))
	must(t, d.Download(stream, bytes, p))
	_, err := binary.Decode(bytes, binary.NativeEndian, got)
	must(t, err)
	if !slices.Equal(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func newPage(t *testing.T) []byte {
	t.Helper()
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_ANONYMOUS)
	must(t, err)
	t.Cleanup(func() { must(t, unix.Munmap(page)) })
	return page
}

func register(t *testing.T, d *cuda.Device, page []byte) uintptr {
	t.Helper()
	address, err := d.Register(page)
	must(t, err)
	t.Cleanup(func() { must(t, d.Unregister(page)) })
	return address
}

func inPlace(p uintptr, count, addend uint32) cudatest.AddParams {
	return cudatest.AddParams{To: p, From: p, Count: count, Addend: addend}
}

func inBackground(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}
