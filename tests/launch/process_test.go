package launch

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

const patience = 60 * time.Second

// A place runs commands: this machine, or a testnet.Host.
type place interface {
	Command(ctx context.Context, program string, args ...string) *exec.Cmd
}

type here struct{}

func (here) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, program, args...)
}

type process struct {
	t     *testing.T
	pid   int
	input io.WriteCloser
	ended chan struct{}
	err   error

	mu     sync.Mutex
	output strings.Builder
}

func self(t *testing.T) string {
	path, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// start runs a command with little more than env, so that whatever launched the tests has no say.
func start(t *testing.T, at place, env []string, command ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	cmd := at.Command(ctx, command[0], command[1:]...)
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), modeVariable + "=once", "GOMPI_TIMEOUT=40"}, env...)
	// Launchers pass SIGTERM on to their ranks.
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, 5*time.Second
	p := &process{t: t, ended: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = p, p
	input, err := cmd.StdinPipe()
	if err = errors.Join(err, cmd.Start()); err != nil {
		cancel()
		t.Fatal(err)
	}
	p.pid, p.input = cmd.Process.Pid, input
	go func() {
		p.err = cmd.Wait()
		close(p.ended)
	}()
	t.Cleanup(func() {
		cancel()
		<-p.ended
	})
	return p
}

func startRank(t *testing.T, at place, rank, size int, env ...string) *process {
	t.Helper()
	return start(t, at, slices.Concat([]string{fmt.Sprint("RANK=", rank), fmt.Sprint("WORLD_SIZE=", size)}, env), self(t))
}

// startJob starts a rank at each place.
func startJob(t *testing.T, places []place, env ...string) (ranks []*process) {
	t.Helper()
	for rank, at := range places {
		ranks = append(ranks, startRank(t, at, rank, len(places), env...))
	}
	return ranks
}

func (p *process) Write(data []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.Write(data)
}

func (p *process) said() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.output.String()
}

// await returns the rest of the line in which the process says phrase.
func (p *process) await(phrase string) string {
	p.t.Helper()
	for ended := false; !ended; {
		select {
		case <-p.ended:
			ended = true
		case <-time.After(10 * time.Millisecond):
		}
		_, after, _ := strings.Cut(p.said(), phrase)
		if rest, _, whole := strings.Cut(after, "\n"); whole {
			return rest
		}
	}
	p.t.Fatalf("the process ended (%v) without saying %q:\n%s", p.err, phrase, p.said())
	return ""
}

func (p *process) wantFailure(phrases ...string) {
	p.t.Helper()
	if <-p.ended; p.err == nil {
		p.t.Fatalf("the process succeeded:\n%s", p.said())
	}
	for _, phrase := range phrases {
		p.await(phrase)
	}
}

// wantFinished checks that the processes succeed, and that together they ran each rank once.
func wantFinished(t *testing.T, size int, processes ...*process) {
	t.Helper()
	var all string
	var errs []error
	for _, p := range processes {
		<-p.ended
		all, errs = all+p.said(), append(errs, p.err)
	}
	for rank := range size {
		if n := strings.Count(all, fmt.Sprintf("rank %d of %d finished", rank, size)); n != 1 {
			errs = append(errs, fmt.Errorf("rank %d finished %d times", rank, n))
		}
	}
	if err := errors.Join(errs...); err != nil {
		t.Fatalf("%v\n%s", err, all)
	}
}
