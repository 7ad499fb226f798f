package control

import (
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

// processes holds one pidfd for each neighbouring process, however many groups it shares with
// this one. The key is that process's forksafe.Process.
var processes = struct {
	mu   sync.Mutex // It guards the map, and the fields of every process in it.
	byID map[uint64]*process
}{byID: map[uint64]*process{}}

type process struct {
	pidfd    *os.File
	exited   bool
	watchers map[*func()]bool
	waiting  sync.WaitGroup
}

// watchProcess calls onExit, which must be brief, when a process ends. It takes over pidfd.
func watchProcess(id uint64, pidfd int, onExit func()) (unwatch func()) {
	processes.mu.Lock()
	defer processes.mu.Unlock()
	p := processes.byID[id]
	if p == nil {
		p = &process{pidfd: os.NewFile(uintptr(pidfd), "pidfd"), watchers: map[*func()]bool{}}
		processes.byID[id] = p
		p.waiting.Go(p.awaitExit)
	} else {
		_ = unix.Close(pidfd)
	}
	if p.watchers[&onExit] = true; p.exited {
		onExit()
	}
	return func() {
		processes.mu.Lock()
		delete(p.watchers, &onExit)
		last := len(p.watchers) == 0
		if last {
			delete(processes.byID, id)
		}
		processes.mu.Unlock()
		if last {
			_ = p.pidfd.Close()
			p.waiting.Wait()
		}
	}
}

func (p *process) awaitExit() {
	raw, err := p.pidfd.SyscallConn()
	if err == nil {
		err = raw.Read(func(fd uintptr) bool {
			ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			return ready > 0
		})
	}
	if err != nil { // The last watcher has closed the pidfd.
		return
	}
	processes.mu.Lock()
	defer processes.mu.Unlock()
	p.exited = true
	for onExit := range p.watchers {
		(*onExit)()
	}
}
