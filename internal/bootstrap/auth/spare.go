package auth

import (
	"sync"
	"syscall"
)

// spare is one descriptor that the process holds back while it has any listener. When all others
// are in use, releasing it lets an Acceptor take one connection and tell the dialler so. Otherwise
// the dialler would wait in the backlog, as it does for a stopped process.
var spare spareDescriptor

type spareDescriptor struct {
	mu    sync.Mutex
	users int
	fd    int
	held  bool
}

func (s *spareDescriptor) addUser() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.users++
	_ = s.acquireLocked() // If this fails, the next accepted connection tries again and reports it.
}

func (s *spareDescriptor) removeUser() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.users--; s.users == 0 {
		s.releaseLocked()
	}
}

func (s *spareDescriptor) acquire() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.acquireLocked()
}

// release reports whether it freed a descriptor.
func (s *spareDescriptor) release() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.held
	s.releaseLocked()
	return held
}

func (s *spareDescriptor) acquireLocked() (err error) {
	if !s.held {
		s.fd, err = syscall.Socket(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
		s.held = err == nil
	}
	return err
}

func (s *spareDescriptor) releaseLocked() {
	if s.held {
		_ = syscall.Close(s.fd)
		s.held = false
	}
}
