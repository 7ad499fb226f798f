package launch

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/route"
)

// supervisor is the state of a running job. One goroutine owns it, and that one never writes
// output, so a full pipe cannot keep a signal from being forwarded.
type supervisor struct {
	job            Job
	command        func(rank int) *exec.Cmd
	running        map[int]process // By process ID.
	replaced       int             // The replacements so far.
	finishing      bool            // Some rank has ended well.
	groups         []int           // These process groups still have members.
	signals, exits chan os.Signal
	reaper         *reaper
	console        *console
	failure        error            // Only the first failure is kept.
	deadline       <-chan time.Time // It is nil until the ranks are asked to exit.
}

type process struct {
	rank       int
	replacedAt time.Time // It is zero for the first process of a rank.
}

func newSupervisor(job Job, command func(rank int) *exec.Cmd) *supervisor {
	s := &supervisor{
		job: job, command: command, running: map[int]process{}, console: &console{},
		signals: make(chan os.Signal, 16), exits: make(chan os.Signal, 1),
	}
	signal.Notify(s.exits, syscall.SIGCHLD)
	signal.Notify(s.signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2,
		syscall.SIGTSTP, syscall.SIGCONT)
	// SIGPIPE stays caught after the job, since output goes on after the ranks end. A relay that has lost its reader
	// passes that on by closing its pipe. Ignoring the signal would make the ranks ignore it too.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if !signal.Ignored(syscall.SIGHUP) { // Under nohup, the ranks inherit that it is ignored.
		signal.Notify(s.signals, syscall.SIGHUP)
	}
	s.reaper = newReaper()
	return s
}

// start starts a rank. If lost is not nil, it says how the rank's last process ended.
func (s *supervisor) start(rank int, lost error) error {
	cmd, p := s.command(rank), process{rank: rank}
	label := fmt.Sprintf("[%*d] ", len(strconv.Itoa(s.job.Ranks-1)), rank)
	stdoutLabel := label
	if s.job.Plain {
		stdoutLabel = ""
	}
	stdout, err := s.console.relay(os.Stdout, stdoutLabel)
	if err != nil {
		return fmt.Errorf("cannot start rank %d: %w", rank, route.Advise(err))
	}
	defer func() { _ = stdout.Close() }()
	stderr, err := s.console.relay(os.Stderr, label)
	if err != nil {
		return fmt.Errorf("cannot start rank %d: %w", rank, route.Advise(err))
	}
	defer func() { _ = stderr.Close() }()

	cmd.Stdout, cmd.Stderr = stdout, stderr
	if lost != nil {
		s.replaced, p.replacedAt = s.replaced+1, time.Now()
		cmd.Env = append(cmd.Env, replacementVariable+"="+strconv.Itoa(s.replaced))
		// The pipe is empty, so this does not wait.
		_, _ = fmt.Fprintf(stderr, "gompi: %v; starting replacement %d of %d\n", lost, s.replaced, s.job.Replace)
	} else if rank == 0 {
		cmd.Stdin = input()
	}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return Unstartable(cmd.Args[0], err)
	}
	s.running[cmd.Process.Pid] = p
	s.groups = append(s.groups, cmd.Process.Pid)
	s.reaper.guard(s.groups)
	return cmd.Process.Release() // The exit status is collected by reap.
}

func (s *supervisor) wait() error {
	for len(s.running) > 0 {
		select {
		case <-s.exits:
			s.reap()
		case received := <-s.signals:
			if sig, ok := received.(syscall.Signal); ok {
				s.forward(sig)
			}
		case <-s.deadline:
			s.signal(syscall.SIGKILL)
		}
	}
	return s.failure
}

func (s *supervisor) reap() {
	for {
		var status syscall.WaitStatus
		pid, _ := syscall.Wait4(-1, &status, syscall.WNOHANG, nil)
		if pid <= 0 {
			break
		}
		if p, ok := s.running[pid]; ok {
			delete(s.running, pid)
			s.ended(pid, p.rank, status)
		}
	}
	// The number of an empty group may be given to an unrelated process.
	s.groups = slices.DeleteFunc(s.groups, func(group int) bool { return syscall.Kill(-group, 0) != nil })
	s.reaper.guard(s.groups)
	if s.failure != nil && !s.job.KeepGoing && s.deadline == nil {
		s.stop(syscall.SIGTERM)
	}
}

func (s *supervisor) forward(sig syscall.Signal) {
	switch sig {
	case syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGCONT:
		s.signal(sig)
	case syscall.SIGTSTP:
		s.signal(sig)
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	default:
		s.stop(sig)
	}
}

// stop asks the ranks to exit, and starts the grace period if it is the first to ask.
func (s *supervisor) stop(sig syscall.Signal) {
	s.signal(sig)
	s.signal(syscall.SIGCONT) // A stopped rank would not see the signal.
	if s.deadline == nil {
		s.deadline = time.After(s.job.Grace)
	}
}

func (s *supervisor) signal(sig syscall.Signal) {
	for _, group := range s.groups {
		_ = syscall.Kill(-group, sig)
	}
	for pid := range s.running {
		if group, err := syscall.Getpgid(pid); err == nil && group != pid {
			_ = syscall.Kill(pid, sig) // The rank has left its process group.
		}
	}
}

func (s *supervisor) close() error {
	s.signal(syscall.SIGKILL)
	s.reaper.close()
	signal.Stop(s.exits)
	signal.Stop(s.signals)
	return s.console.drain()
}
