package device

import (
	"errors"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
)

// pinned is host memory that kernels can reach.
type pinned struct {
	mem     []byte
	address uintptr
}

func (g *GPU) pin(bytes int) (pinned, error) {
	mem, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return pinned{}, fault.New(fault.ErrSystem, "cannot map %d bytes to pin: %w", bytes, err)
	}
	// Copy-on-write after a fork would part this process from the pages that the GPU uses.
	_ = unix.Madvise(mem, unix.MADV_DONTFORK)
	address, err := g.Register(mem)
	if err != nil {
		return pinned{}, errors.Join(err, unix.Munmap(mem))
	}
	return pinned{mem, address}, nil
}

func (g *GPU) unpin(p pinned) error {
	if p.mem == nil {
		return nil
	}
	if err := g.Unregister(p.mem); err != nil {
		return err
	}
	return unix.Munmap(p.mem)
}

// area is device memory of gompi's own, which other ranks may map. Ranks of one process cannot
// use CUDA IPC with each other, so they share the area itself and count their references.
type area struct {
	gpu     *GPU
	address uintptr
	serial  uint64
	holders int // guarded by areas
}

var areas = struct {
	sync.Mutex
	live   map[uint64]*area
	serial uint64
}{live: map[uint64]*area{}}

func (g *GPU) newArea(bytes int) (*area, error) {
	address, err := g.Alloc(bytes)
	if err != nil {
		return nil, err
	}
	areas.Lock()
	defer areas.Unlock()
	areas.serial++
	a := &area{gpu: g, address: address, serial: areas.serial, holders: 1}
	areas.live[a.serial] = a
	return a, nil
}

func borrowArea(serial uint64) *area {
	areas.Lock()
	defer areas.Unlock()
	a := areas.live[serial]
	if a != nil {
		a.holders++
	}
	return a
}

func (a *area) release() error {
	if a == nil {
		return nil
	}
	areas.Lock()
	a.holders--
	last := a.holders == 0
	if last {
		delete(areas.live, a.serial)
	}
	areas.Unlock()
	if !last {
		return nil
	}
	return a.gpu.Free(a.address)
}

// initState prepares the kernels' counters at address.
func (g *GPU) initState(address uintptr, origin uint32) error {
	initial := state{barriers: origin, through: origin, head: origin, checked: origin, diverted: origin, relayed: origin}
	return g.Upload(g.setup, address, unsafe.Slice((*byte)(unsafe.Pointer(&initial)), unsafe.Sizeof(initial)))
}
