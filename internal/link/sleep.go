package link

import (
	"runtime"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Watch collects what should end a sleep of the progress thread.
type Watch struct {
	Fds []unix.PollFd
	// Timeout is the longest sleep.
	Timeout time.Duration
	timeout unix.Timespec
}

// Add wakes the sleeper when fd has one of the poll events.
func (w *Watch) Add(fd int, events int16) {
	w.Fds = append(w.Fds, unix.PollFd{Fd: int32(fd), Events: events})
}

// Within wakes the sleeper after d at the latest, for things that can only be polled.
func (w *Watch) Within(d time.Duration) { w.Timeout = min(w.Timeout, d) }

// Sleep waits for Fds, of which there must be one at least, and reports whether any is ready.
func (w *Watch) Sleep() bool {
	w.timeout = unix.NsecToTimespec(int64(max(w.Timeout, 0)))
	ready := blockInPoll(&w.Fds[0], len(w.Fds), &w.timeout)
	runtime.KeepAlive(w)
	return ready > 0
}

// blockInPoll tells the scheduler that it will block. After an ordinary system call the thread
// keeps its processor for up to 10 ms, and a rank that is bound to one core has no other.
//
//go:nosplit
//go:norace
func blockInPoll(fds *unix.PollFd, count int, timeout *unix.Timespec) int {
	entersyscallblock()
	ready, _, _ := syscall.RawSyscall6(unix.SYS_PPOLL, uintptr(unsafe.Pointer(fds)), uintptr(count), uintptr(unsafe.Pointer(timeout)), 0, 0, 0)
	exitsyscall()
	return int(ready)
}

// The runtime keeps both open to other packages: see go.dev/issue/67401.

//go:linkname entersyscallblock runtime.entersyscallblock
func entersyscallblock()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()
