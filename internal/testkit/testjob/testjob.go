// Package testjob runs a test on several ranks, as real processes or as goroutines.
package testjob

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gompi/gompi/pg"
)

// childVariable holds the name of the test that a child process is a rank of.
const childVariable = "GOMPI_TEST_RANK_OF"

// Job describes the ranks of one test.
type Job struct {
	Ranks int
	// Hosts, if set, gives each rank's host. Hosts reach each other by TCP on loopback.
	Hosts []int
	// Env is added to every process's environment.
	Env []string
	// Timeout is GOMPI_TIMEOUT, a minute by default. Processes are killed some time after it.
	Timeout time.Duration
	// Killed lists ranks that the test ends with a signal.
	Killed []int
	// Prepare, if set, may change each process before it starts.
	Prepare func(*exec.Cmd)
}

// Child reports whether this process is a rank that Processes started.
func Child() bool { return os.Getenv(childVariable) != "" }

func (j Job) timeout() time.Duration {
	if j.Timeout == 0 {
		return time.Minute
	}
	return j.Timeout
}

// Processes runs body on each rank in a process of its own, between Init and Close.
func (j Job) Processes(t *testing.T, body func(t *testing.T, g *pg.Group)) {
	j.Launch(t, func(t *testing.T, _ int) { run(t, body) })
}

// Launch runs body on each rank in a process of its own, whose environment is ready for pg.Init.
// The processes are this test binary, running only this test, so a test has one Launch at most.
func (j Job) Launch(t *testing.T, body func(t *testing.T, rank int)) {
	t.Helper()
	if Child() {
		rank, _ := strconv.Atoi(os.Getenv("RANK"))
		body(t, rank)
		return
	}
	ctx, cancel := context.WithTimeout(t.Context(), j.timeout()+3*time.Minute)
	defer cancel()
	port, pattern := reservePort(t), "^"+strings.ReplaceAll(regexp.QuoteMeta(t.Name()), "/", "$/^")+"$"
	var ranks sync.WaitGroup
	for rank := range j.Ranks {
		cmd := exec.CommandContext(ctx, os.Args[0], "-test.run", pattern, "-test.v", fmt.Sprint("-test.short=", testing.Short()))
		cmd.Env = append(j.environ(rank, port), childVariable+"="+t.Name())
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) } // for the stacks
		cmd.WaitDelay = 10 * time.Second
		if j.Prepare != nil {
			j.Prepare(cmd)
		}
		ranks.Go(func() { j.judge(t, rank, cmd) })
	}
	ranks.Wait()
}

func (j Job) environ(rank, port int) []string {
	env := append(os.Environ(), "MASTER_ADDR=127.0.0.1", fmt.Sprint("MASTER_PORT=", port), fmt.Sprint("RANK=", rank),
		fmt.Sprint("WORLD_SIZE=", j.Ranks), fmt.Sprint("GOMPI_TIMEOUT=", j.timeout()), "GORACE=atexit_sleep_ms=0")
	if j.Hosts != nil {
		env = append(env, fmt.Sprint("GOMPI_HOST_ID=host", j.Hosts[rank]))
	}
	return append(env, j.Env...)
}

func (j Job) judge(t *testing.T, rank int, cmd *exec.Cmd) {
	output, err := cmd.CombinedOutput()
	for _, killed := range j.Killed {
		if killed == rank {
			if cmd.ProcessState == nil || cmd.ProcessState.Exited() {
				t.Errorf("rank %d was to be killed, but: %v\n%s", rank, err, output)
			}
			return
		}
	}
	if err != nil || !bytes.Contains(output, []byte("--- PASS: "+t.Name())) {
		t.Errorf("rank %d: %v\n%s", rank, err, output)
	}
}

// Goroutines runs body on each rank in this process, between Init and Close. Env is not used.
func (j Job) Goroutines(t *testing.T, body func(t *testing.T, g *pg.Group), options ...pg.Option) {
	t.Helper()
	ticket, err := pg.NewTicket(pg.WithAddress("127.0.0.1", 0))
	if err != nil {
		t.Fatal(err)
	}
	var ranks sync.WaitGroup
	for rank := range j.Ranks {
		own := []pg.Option{pg.WithRank(rank, j.Ranks), pg.WithTicket(ticket), pg.WithAddress("127.0.0.1", 0), pg.WithTimeout(j.timeout())}
		if j.Hosts != nil {
			own = append(own, pg.WithHostID(fmt.Sprint("host", j.Hosts[rank])))
		}
		ranks.Go(func() { run(t, body, append(own, options...)...) })
	}
	ranks.Wait()
}

func run(t *testing.T, body func(t *testing.T, g *pg.Group), options ...pg.Option) {
	g, err := pg.Init(t.Context(), options...)
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if t.Failed() {
			g.Abort()
		}
		if err := g.Close(); err != nil {
			t.Errorf("rank %d: Close: %v", g.Rank(), err)
		}
	}()
	body(t, g)
}

// reservePort holds a port until the test ends. On one host it only names the job, and must name no other.
func reservePort(t *testing.T) int {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener.Addr().(*net.TCPAddr).Port
}
