package cudatest

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"
)

const (
	mpsControl = "nvidia-cuda-mps-control"
	mpsPipes   = "CUDA_MPS_PIPE_DIRECTORY"
)

// NeedMPS is Setup for a test whose child processes must run under MPS. On a real GPU it starts a
// private daemon for the test, unless CUDA_MPS_PIPE_DIRECTORY names one. That changes no setting of the
// card. The test's own process must not be the daemon's client, since it outlives it.
func NeedMPS(t *testing.T) {
	t.Helper()
	if Setup(t); !Real() {
		t.Setenv(mpsVariable, "1")
	} else if os.Getenv(mpsPipes) == "" {
		startMPS(t)
	}
}

func startMPS(t *testing.T) {
	t.Helper()
	if _, err := exec.LookPath(mpsControl); err != nil {
		t.Skip("it needs MPS:", err)
	}
	dir, err := os.MkdirTemp("", "mps") // The path of t.TempDir can be too long for a socket.
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	t.Setenv(mpsPipes, dir)
	t.Setenv("CUDA_MPS_LOG_DIRECTORY", dir)
	control := func(input string, flags ...string) {
		ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
		defer cancel()
		cmd := exec.CommandContext(ctx, mpsControl, flags...)
		cmd.Stdin = strings.NewReader(input)
		if err := cmd.Run(); err != nil {
			t.Fatalf("%v with input %q: %v", cmd, input, err)
		}
	}
	control("", "-d")
	t.Cleanup(func() { control("quit\n") })
}
