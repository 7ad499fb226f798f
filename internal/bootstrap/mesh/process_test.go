package mesh

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/testkit/expect"
)

const (
	childVariable = "MESH_TEST_CHILD"
	limitVariable = "MESH_TEST_DESCRIPTORS"
)

// runChild is a rank in a process of its own. It greets until its input closes, and uses up its
// descriptors when a line arrives there.
func runChild() {
	cfg, err := config.Load(config.Overrides{})
	if err != nil {
		log.Fatal(err)
	}
	cfg.Launch.ID = os.Getenv(childVariable)
	if limit, err := strconv.ParseUint(os.Getenv(limitVariable), 10, 64); err == nil {
		_ = syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: limit, Max: limit})
	}
	n, err := Join(context.Background(), cfg)
	if err != nil {
		log.Fatal(err)
	}
	greet(n, GroupID{})
	log.Print("serving")
	for input := bufio.NewScanner(os.Stdin); input.Scan(); log.Print("exhausted") {
		err := syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 64, Max: 64})
		for err == nil {
			_, err = syscall.Dup(0)
		}
	}
	os.Exit(0)
}

type child struct {
	*os.Process
	input  io.Writer
	output *bufio.Scanner
}

func startChild(t *testing.T, cfg config.Config, env ...string) child {
	cmd := exec.Command(os.Args[0])
	cmd.Env = []string{
		childVariable + "=" + cfg.Launch.ID, "GOMPI_LOG=debug", "GOMPI_TRANSPORT=" + string(cfg.Transport),
		fmt.Sprint("RANK=", cfg.Rank), fmt.Sprint("WORLD_SIZE=", cfg.Size),
	}
	if cfg.Encrypt {
		cmd.Env = append(cmd.Env, "GOMPI_ENCRYPT=on")
	}
	cmd.Env = append(cmd.Env, env...)
	input, inputErr := cmd.StdinPipe()
	output, outputErr := cmd.StderrPipe()
	if err := errors.Join(inputErr, outputErr, cmd.Start()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return child{cmd.Process, input, bufio.NewScanner(output)}
}

func (c child) await(t *testing.T, phrase string) {
	t.Helper()
	for c.output.Scan() {
		if strings.Contains(c.output.Text(), phrase) {
			return
		}
	}
	t.Fatalf("the child ended without saying %q", phrase)
}

func (c child) stop(t *testing.T) {
	t.Helper()
	if err := errors.Join(c.Signal(syscall.SIGSTOP), unix.Waitid(unix.P_PID, c.Pid, &unix.Siginfo{}, unix.WSTOPPED, nil)); err != nil {
		t.Fatal(err)
	}
}

func joinLater(ctx context.Context, cfg config.Config) <-chan error {
	result := make(chan error, 1)
	go func() {
		_, err := Join(ctx, cfg)
		result <- err
	}()
	return result
}

func TestRankKilledDuringInitIsNamed(t *testing.T) {
	t.Run("rank 0", func(t *testing.T) {
		configs := job(3)
		victim := startChild(t, configs[0])
		survivor := joinLater(t.Context(), configs[1])
		victim.await(t, "rank=1")
		_ = victim.Kill()
		expect.Error(t, <-survivor, fault.ErrPeerLost, "rank 0 was lost")
	})
	t.Run("rank 2", func(t *testing.T) {
		configs := job(4)
		host := startChild(t, configs[0])
		survivor := joinLater(t.Context(), configs[1])
		host.await(t, "rank=1")
		victim := startChild(t, configs[2])
		host.await(t, "rank=2")
		_ = victim.Kill()
		named := fmt.Sprintf("rank 2 (pid %d on", victim.Pid)
		expect.Error(t, <-survivor, fault.ErrPeerLost, named)
		host.await(t, named)
	})
}

func TestTimeoutNamesAStoppedRank(t *testing.T) {
	configs := job(3)
	host := startChild(t, configs[0])
	sleeper := startChild(t, configs[1])
	host.await(t, "rank=1")
	sleeper.stop(t)
	configs[2].Timeout = 3 * time.Second
	expect.Error(t, <-joinLater(t.Context(), configs[2]), fault.ErrTimeout, "rank 1 arrived and then fell silent")
}

func TestPeerOutOfDescriptorsIsAnError(t *testing.T) {
	configs := job(2)
	peer := startChild(t, configs[1])
	n := join(t, configs[:1])[0]
	defer n.Release()
	peer.await(t, "serving")
	_, _ = io.WriteString(peer.input, "\n")
	peer.await(t, "exhausted")
	for range 3 {
		expect.Error(t, call(t.Context(), n, 1, GroupID{}), fault.ErrSystem, "rank 1 (pid", "ulimit -n")
	}
}

func TestStoppedIsNotGone(t *testing.T) {
	onEachTransport(t, func(t *testing.T, configs []config.Config) {
		peer := startChild(t, configs[1])
		n := join(t, configs[:1])[0]
		defer n.Release()
		if m := n.Member(1); m.SameProcess || m.PID != peer.Pid {
			t.Errorf("the child is %+v", m)
		}
		peer.await(t, "serving")
		peer.stop(t)
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		err := call(ctx, n, 1, GroupID{})
		if expect.Error(t, err, context.DeadlineExceeded); errors.Is(err, ErrGone) {
			t.Errorf("a stopped rank is reported gone: %v", err)
		}

		time.AfterFunc(100*time.Millisecond, func() { _ = peer.Signal(syscall.SIGCONT) })
		if err := call(t.Context(), n, 1, GroupID{}); err != nil {
			t.Fatal(err)
		}

		peer.stop(t)
		time.AfterFunc(100*time.Millisecond, func() { _ = peer.Kill() })
		expect.Error(t, call(t.Context(), n, 1, GroupID{}), ErrGone)
	})
}
