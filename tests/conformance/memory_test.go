package conformance

import (
	"bytes"
	"os"
	"testing"
	"unsafe"

	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/pg"
)

const guard = 0xa5

// memory hands out test buffers from one arena, on the host or on a device.
type memory struct {
	t      *testing.T
	device *cuda.Device
	stream pg.Stream
	base   uintptr
	host   []byte // the arena, or on a device its image
	used   int
}

const arenaBytes = 160 << 20

func hostMemory(t *testing.T) *memory { return &memory{t: t, host: make([]byte, arenaBytes)} }

// deviceMemory gives each rank a GPU of its own as far as there are any, unless they are to share.
func deviceMemory(t *testing.T, rank int) *memory {
	cudatest.Setup(t)
	count, err := cuda.Count()
	must(t, err)
	if os.Getenv(shareVariable) != "" {
		count = 1
	}
	m := hostMemory(t)
	m.device = cudatest.Open(t, rank%count)
	m.stream, err = m.device.NewStream()
	must(t, err)
	m.base, err = m.device.Alloc(arenaBytes)
	must(t, err)
	return m
}

// region is bytes of the arena, in one piece or several, with guard bytes round each.
type region struct {
	m      *memory
	pieces [][2]int
}

// place lays out data in pieces of whole elements, the first at the given misalignment.
func (m *memory) place(data []byte, width, misalign, pieces int) region {
	r := region{m: m}
	for i := range pieces {
		from, to := len(data)/width*i/pieces*width, len(data)/width*(i+1)/pieces*width
		at := (m.used+64)&^63 + misalign
		for ; m.used < at+to-from+8; m.used++ {
			if m.used == at {
				m.used += copy(m.host[at:], data[from:to])
			}
			m.host[m.used] = guard
		}
		r.pieces = append(r.pieces, [2]int{at, at + to - from})
	}
	return r
}

func (r region) slice(from, to int) (part region) {
	part.m = r.m
	for _, p := range r.pieces {
		if start, end := max(from, 0), min(to, p[1]-p[0]); start < end {
			part.pieces = append(part.pieces, [2]int{p[0] + start, p[0] + end})
		}
		from, to = from-(p[1]-p[0]), to-(p[1]-p[0])
	}
	return part
}

func (r region) buffer(typ pg.Type) pg.Buffer {
	parts := []pg.Buffer{pg.Slice([]byte{}).As(typ)}
	for _, p := range r.pieces {
		if count := (p[1] - p[0]) / typ.Size(); r.m.device != nil {
			parts = append(parts, pg.Device(r.m.base+uintptr(p[0]), count, typ))
		} else {
			parts = append(parts, pg.Pointer(unsafe.Pointer(&r.m.host[p[0]]), count, typ))
		}
	}
	return pg.Join(parts...)
}

func (r region) write(image, data []byte) {
	for _, p := range r.pieces {
		data = data[copy(image[p[0]:p[1]], data):]
	}
}

// commit makes what was placed so far visible, and gives a copy of it to turn into the expectation.
func (m *memory) commit() []byte {
	if m.device != nil && m.used > 0 {
		must(m.t, m.device.Upload(m.stream, m.base, m.host[:m.used]))
	}
	return bytes.Clone(m.host[:m.used])
}

// verify compares the whole arena, so that it catches writes to inputs and guards too, and empties it.
func (m *memory) verify(want []byte, what any) {
	m.t.Helper()
	if m.device != nil && m.used > 0 {
		must(m.t, m.device.Download(m.stream, m.host[:m.used], m.base))
	}
	if got := m.host[:m.used]; !bytes.Equal(got, want) {
		at := 0
		for got[at] == want[at] {
			at++
		}
		m.t.Fatalf("%+v: byte %d of %d: got %x, want %x", what, at, len(want), got[at:min(at+16, len(got))], want[at:min(at+16, len(got))])
	}
	m.used = 0
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
