// Package launch starts the ranks of a job on this host and supervises them until they exit.
//
// Each rank leads a process group, so that a signal reaches its children too, and reaches them
// once. orphans.go makes sure that no process outlives the job.
package launch

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/bootstrap/route"
)

// Job is a program to run as several ranks.
type Job struct {
	Ranks   int
	Command []string
	// Grace is how long ranks have to exit once they are asked to.
	Grace time.Duration
	// KeepGoing lets the other ranks run on when one fails.
	KeepGoing bool
	// Replace is how many ranks that fail are started again, before a failure counts.
	Replace int
	// Plain leaves the labels off standard output.
	Plain bool
}

// Failure is a job that ended badly, with the exit code that the launcher should have.
type Failure struct {
	Code int
	Text string
}

func (f *Failure) Error() string { return f.Text }

// Run runs the job. A program that cannot be started, or the first rank to fail, gives a
// *Failure. Run takes over the signals and the reaping of the whole process while it lasts.
func Run(job Job) (err error) {
	program, err := exec.LookPath(job.Command[0])
	if err != nil {
		return Unstartable(job.Command[0], err)
	}
	port, reservation, err := reservePort()
	if err != nil {
		return err
	}
	defer func() { _ = reservation.Close() }()
	shared := environment(job.Ranks, port)
	// The kernel sends the parent-death signal when the thread that forked ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()

	s := newSupervisor(job, func(rank int) *exec.Cmd {
		env := append(slices.Clip(shared), "RANK="+strconv.Itoa(rank), "LOCAL_RANK="+strconv.Itoa(rank))
		return &exec.Cmd{Path: program, Args: job.Command, Env: env}
	})
	defer func() { err = cmp.Or(s.close(), err) }() // A failure to write the output is the cause of any other.
	for rank := range job.Ranks {
		if err := s.start(rank, nil); err != nil {
			return err
		}
	}
	return s.wait()
}

// environment is what all ranks share. Of two entries with one name, os/exec keeps the later.
func environment(ranks, port int) []string {
	defaults := []string{
		"PYTHONUNBUFFERED=1", // A rank's output is a pipe, for which Python would buffer it.
		"OMP_NUM_THREADS=" + strconv.Itoa(max(1, runtime.GOMAXPROCS(0)/ranks)),
	}
	// A replacement may itself run a job, whose ranks are none.
	inherited := slices.DeleteFunc(os.Environ(), func(entry string) bool { return strings.HasPrefix(entry, replacementVariable+"=") })
	return append(append(defaults, inherited...),
		"WORLD_SIZE="+strconv.Itoa(ranks), "LOCAL_WORLD_SIZE="+strconv.Itoa(ranks),
		"MASTER_ADDR=127.0.0.1", "MASTER_PORT="+strconv.Itoa(port), "GOMPI_SECRET="+rand.Text(),
	)
}

// Unstartable is the *Failure of a program that could not be started, with a shell's exit code for it.
func Unstartable(program string, err error) error {
	code := 126
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		code = 127
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	if errors.Is(err, syscall.EAGAIN) {
		err = fmt.Errorf("this user has too many processes; raise ulimit -u or the container's limit (%w)", err)
	}
	return &Failure{code, fmt.Sprintf("cannot run %q: %v", program, route.Advise(err))}
}

// failure describes how a rank ended, or is nil if it ended well.
func failure(rank int, status syscall.WaitStatus) error {
	switch {
	case status.Signaled():
		name := cmp.Or(unix.SignalName(status.Signal()), status.Signal().String())
		return &Failure{128 + int(status.Signal()), fmt.Sprintf("rank %d was killed by %s", rank, name)}
	case status.ExitStatus() != 0:
		return &Failure{status.ExitStatus(), fmt.Sprintf("rank %d exited with code %d", rank, status.ExitStatus())}
	}
	return nil
}
