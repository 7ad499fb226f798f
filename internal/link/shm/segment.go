// Package shm links the ranks of one host through shared memory.
//
// Each rank owns one segment, a sparse memfd that its neighbours map. For every lane it holds
//
//	header     whether the owner sleeps, and a page about its GPU
//	acks       for each reader, how many tiles it has released
//	mailboxes  for each reader, a ring of headers; a small payload rides along
//	slots      a pool for larger payloads, each written once for any number of readers
//	handoffs   slots for one reader, which keeps them for its own tiles
//	device     staging for GPUs that have no peer access
//
// A writer stamps a mailbox entry last, and a reader that sees the stamp sees the payload.
package shm

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/planning/plan"
)

const (
	page         = 4096
	cacheLine    = 64
	acksAt       = 2 * page
	mailboxDepth = 32
	entryBytes   = 512
	mailboxBytes = mailboxDepth * entryBytes
	poolBytes    = 4 << 20
	leastSlots   = 16
	// ownHandoffs is how many handoff slots lie in each rank's part of a lane.
	ownHandoffs = 4
	// stagger keeps the starts of the slots out of each other's cache sets.
	stagger = page + 5*cacheLine
)

// Geometry is the shape of a segment, the same for all ranks of a host.
type Geometry struct {
	Ranks, Lanes     int
	Slots, SlotBytes int
	DeviceBytes      int // It is a whole number of pages.
	// FirstCount is where the tile counters start. Tests put it just short of wrapping.
	FirstCount uint32
}

// NewGeometry sizes the pool for the most crowded host of a group, so that all hosts get one
// tile size. With plan.Depth slots for each reader, a writer that takes any free slot never
// waits where a plan would not.
func NewGeometry(ranks, mostRanks, lanes int) Geometry {
	slots := max(leastSlots, plan.Depth*mostRanks)
	return Geometry{Ranks: ranks, Lanes: lanes, Slots: slots, SlotBytes: max(poolBytes/slots&^(page-1), page)}
}

func (g *Geometry) mailboxesAt() int { return acksAt + roundUp(g.Ranks*cacheLine) }
func (g *Geometry) slotsAt() int     { return g.mailboxesAt() + g.Ranks*mailboxBytes }
func (g *Geometry) slotAt(i int) int { return g.slotsAt() + i*(g.SlotBytes+stagger) }
func (g *Geometry) deviceAt() int    { return roundUp(g.slotAt(g.Slots + ownHandoffs)) }
func (g *Geometry) laneBytes() int   { return g.deviceAt() + g.DeviceBytes }

func roundUp(bytes int) int { return (bytes + page - 1) &^ (page - 1) }

// Segment is one rank's memory, mapped into this process, and the way to wake its owner.
type Segment struct {
	mem  []byte
	Bell Bell
}

// Create makes this rank's segment. The caller passes fd and the Bell to its neighbours, and closes
// fd. A rank that is alone on its host gets none, and fd is -1.
//
// The errors of this package are sentences that lack their subject, which is the rank.
func Create(g *Geometry) (s *Segment, fd int, err error) {
	if fd = -1; g.Ranks > 1 {
		if fd, err = createFile(g.Lanes * g.laneBytes()); err != nil {
			return nil, -1, err
		}
	}
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		err = refused(err, "create an eventfd")
	} else if s, err = Attach(g, fd, Bell(bell)); err == nil {
		return s, fd, nil
	}
	if fd >= 0 {
		_ = unix.Close(fd)
	}
	return nil, -1, err
}

// createFile makes a sparse file that has no name, and so cannot outlive the ranks.
func createFile(bytes int) (fd int, err error) {
	fd, err = unix.MemfdCreate("gompi", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil { // Some sandboxes refuse the system call.
		var tmpErr error
		if fd, tmpErr = unix.Open("/dev/shm", unix.O_TMPFILE|unix.O_RDWR|unix.O_CLOEXEC, 0o600); tmpErr != nil {
			return -1, refused(tmpErr, fmt.Sprintf("create shared memory with memfd_create (%v) or in /dev/shm", err))
		}
	}
	if err = unix.Ftruncate(fd, int64(bytes)); err != nil {
		_ = unix.Close(fd)
		return -1, refused(err, fmt.Sprintf("size its shared memory to %d bytes", bytes))
	}
	// A segment that shrank would raise SIGBUS in its readers. Not every file can be sealed.
	_, _ = unix.FcntlInt(uintptr(fd), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_SEAL)
	return fd, nil
}

// Attach maps a neighbour's segment. It takes over bell, also when it fails, but not fd.
func Attach(g *Geometry, fd int, bell Bell) (*Segment, error) {
	flags := unix.MAP_SHARED
	if fd < 0 {
		flags |= unix.MAP_ANONYMOUS | unix.MAP_NORESERVE
	}
	mem, err := unix.Mmap(fd, 0, g.Lanes*g.laneBytes(), unix.PROT_READ|unix.PROT_WRITE, flags)
	if err != nil {
		_ = unix.Close(int(bell))
		return nil, refused(err, fmt.Sprintf("map %d bytes of shared memory", g.Lanes*g.laneBytes()))
	}
	_ = unix.Madvise(mem, unix.MADV_DONTFORK)
	return &Segment{mem: mem, Bell: bell}, nil
}

// refused says what the system would not let this rank do, and what to change.
func refused(err error, what string) error {
	remedy := "GOMPI_TRANSPORT=tcp needs no shared memory"
	switch {
	case errors.Is(err, unix.EMFILE), errors.Is(err, unix.ENFILE):
		remedy = "raise `ulimit -n`"
	case errors.Is(err, unix.ENOMEM):
		remedy = "raise `ulimit -v`, or lower GOMPI_VCIS"
	case errors.Is(err, unix.EFBIG):
		remedy = "raise `ulimit -f`"
	}
	return fault.New(fault.ErrSystem, "cannot %s: %w; %s", what, err, remedy)
}

// Close unmaps the segment.
func (s *Segment) Close() {
	_ = unix.Munmap(s.mem)
	_ = unix.Close(int(s.Bell))
}

// populate takes the pages under mem[from:to] now, where a lack of memory is an error and not
// the SIGBUS that a first touch would give. mem starts on a page.
func populate(mem []byte, from, to int) error {
	from &^= unix.Getpagesize() - 1
	err := unix.Madvise(mem[from:to], unix.MADV_POPULATE_WRITE)
	if err != nil && !errors.Is(err, unix.EINVAL) { // Kernels before 5.14 lack the advice.
		return fault.New(fault.ErrSystem, "is out of memory for %d bytes of shared staging: %w; free some, or raise the container's limit", to-from, err)
	}
	return nil
}

// Bell is an eventfd that wakes one rank's progress thread.
type Bell int

// Ring wakes the thread, or keeps it from its next sleep.
func (b Bell) Ring() {
	one := uint64(1)
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(b), uintptr(unsafe.Pointer(&one)), 8)
}

// Silence undoes all rings so far.
func (b Bell) Silence() {
	var count uint64
	_, _, _ = unix.RawSyscall(unix.SYS_READ, uintptr(b), uintptr(unsafe.Pointer(&count)), 8)
}
