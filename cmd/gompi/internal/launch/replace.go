package launch

import (
	"cmp"
	"syscall"
	"time"
)

// replacementVariable tells a process that it is to join the running ranks. It counts from 1.
const replacementVariable = "GOMPI_REPLACEMENT"

// ended replaces a rank that has failed, or else notes how it ended.
func (s *supervisor) ended(pid, rank int, status syscall.WaitStatus) {
	err := failure(rank, status)
	if err != nil && s.mayReplace(status) {
		_ = syscall.Kill(-pid, syscall.SIGKILL) // Its children would hold on to what the replacement needs.
		err = s.start(rank, err)
	} else if err == nil {
		s.finishing = true
	}
	s.failure = cmp.Or(s.failure, err)
}

// mayReplace reports whether a replacement is allowed, and would have a group to join. A program that
// does not recover loses its ranks to errors one after another, and leaves only new replacements.
func (s *supervisor) mayReplace(status syscall.WaitStatus) bool {
	if s.replaced == s.job.Replace || s.finishing || s.failure != nil || s.deadline != nil {
		return false
	}
	for _, p := range s.running {
		if status.Signaled() || time.Since(p.replacedAt) > s.job.Grace {
			return true
		}
	}
	return false
}
