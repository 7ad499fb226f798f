package doctor

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/topo"
)

// pathWords describes the paths that Status names, from the fastest to the slowest.
var pathWords = [][2]string{{"direct", "peer access"}, {"mapped", "pinned host memory"}, {"hierarchical", "a host thread"}, {"staged", "a host thread"}}

var loggedCause = regexp.MustCompile(`cause="([^"]*)"`)

// pairs runs a job on each pair of GPUs with the present settings, or on the only GPU with itself.
func pairs(ctx context.Context, self string, devices []cuda.Info) Section {
	s := Section{Title: "Pairs of GPUs: checked all_reduce"}
	try := func(a, b int) {
		name := fmt.Sprintf("devices %d and %d", a, b)
		if result, err := tryPair(ctx, self, onlyVisible(a, b), topo.Link(devices[a].UUID, devices[b].UUID).Path); err != nil {
			s.fail(name, err.Error())
		} else {
			s.add(name, "ok: %s", result)
		}
	}
	for a := range devices {
		for b := a + 1; b < len(devices); b++ {
			try(a, b)
		}
	}
	if len(devices) == 1 {
		try(0, 0)
	}
	return s
}

// onlyVisible gives the CUDA_VISIBLE_DEVICES that leaves two of this process's devices.
func onlyVisible(a, b int) string {
	names := []string{strconv.Itoa(a), strconv.Itoa(b)}
	if visible := strings.Split(os.Getenv("CUDA_VISIBLE_DEVICES"), ","); visible[0] != "" && b < len(visible) {
		names = []string{visible[a], visible[b]}
	}
	return strings.Join(slices.Compact(names), ",")
}

func tryPair(ctx context.Context, self, visible string, link topo.Path) (string, error) {
	env := []string{"CUDA_VISIBLE_DEVICES=" + visible, "GOMPI_LOG=warn"}
	report, log, err := runBench(ctx, self, env, "D", "-b", "8", "-e", "16M", "-f", "2097152", "--iters", "10", "-w", "3")
	if err != nil {
		return "", err
	}
	// Calls during set-up take the slowest path, so the fastest that any call took is the pair's.
	path := "an unknown path"
	for _, words := range pathWords {
		if report.Paths[words[0]] > 0 {
			path = words[1]
			break
		}
	}
	small, large := report.Rows[0].InPlace, report.Rows[len(report.Rows)-1].InPlace
	parts := []string{fmt.Sprintf("%7.1f µs for 8 B, %7.2f GB/s at 16 MiB, by %s, link %v", small.Micros, large.AlgBW, path, link)}
	if cause := loggedCause.FindStringSubmatch(log); cause != nil {
		parts = append(parts, cause[1])
	}
	return strings.Join(parts, "; "), nil
}
