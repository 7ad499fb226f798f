// Package examples runs the Go examples as their comments say to.
package examples

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
)

func TestGoExamples(t *testing.T) {
	programs := t.TempDir()
	if output, err := exec.Command("go", "build", "-o", programs, "../../cmd/gompi", "../../examples/service", "../../examples/stream").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
	run := func(t *testing.T, env []string, example, ranks string, lines ...string) {
		cmd := exec.CommandContext(t.Context(), filepath.Join(programs, "gompi"), "run", "-n", ranks, "--", filepath.Join(programs, example))
		cmd.Env = env
		output, err := cmd.CombinedOutput()
		for _, line := range lines {
			if err != nil || !strings.Contains(string(output), line) {
				t.Fatalf("want %q, got %v:\n%s", line, err, output)
			}
		}
	}
	t.Run("service", func(t *testing.T) {
		run(t, os.Environ(), "service", "3", "to 3.2 is 0.2 away", "to 1499.6 is 0.4 away", "to 1e+09 is 999997001.0 away", "all ranks: 9000")
	})
	t.Run("stream", func(t *testing.T) {
		run(t, cudatest.Environ(t), "stream", "2", "rank 0 has [0.5 5 7]", "rank 1 has [0.5 5 7]")
	})
}
