// Package layout checks the tree itself: the direction of imports, and the links in its pages.
package layout

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/gompi/gompi/"

// imports gives the direct imports of every package but the tests', with the module's prefix cut.
func imports(t *testing.T) map[string][]string {
	output, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, module+"...").Output()
	if err != nil {
		t.Fatal(err)
	}
	graph := map[string][]string{}
	for line := range strings.Lines(strings.ReplaceAll(string(output), module, "./")) {
		fields := strings.Fields(line)
		graph[fields[0]] = fields[1:]
	}
	return graph
}

func within(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return path == root || strings.HasPrefix(path, root+"/") })
}

func TestImportsRunOneWay(t *testing.T) {
	// Each package on the left is imported only by those on the right.
	importers := map[string][]string{
		"./backend":                 {"./pg"},
		"./pg":                      {"./cabi", "./cmd", "./examples", "./benchmarks", "./tests", "./internal/testkit/testjob"},
		"./internal/link/tcp":       {"./internal/link/networks"},
		"./internal/link/ofi":       {"./internal/link/networks", "./internal/link/ofi", "./cmd/gompi/internal/doctor"},
		"./internal/link/networks":  {"./internal/bootstrap/config"},
		"./proto":                   {"./internal/bootstrap/rendezvous", "./internal/bootstrap/mesh"},
		"google.golang.org/grpc":    {"./internal/bootstrap/rendezvous", "./proto"},
		"github.com/NVIDIA/go-nvml": {"./internal/nvidia/topo"},
	}
	// And each of these imports nothing else of the module's.
	confined := map[string][]string{
		"./cabi":                   {"./pg", "./cabi", "./internal/bootstrap/config", "./internal/observe/record"},
		"./examples":               {"./pg", "./gpu"},
		"./work":                   {},
		"./internal/planning/plan": {"./internal/planning/plan"},
		"./internal/planning/algo": {"./internal/planning/plan"},
		"./internal/planning/sim":  {"./internal/planning/plan"},
	}
	const generator = "./internal/planning/plan/gen"
	graph := imports(t)
	if !slices.Contains(graph["./pg"], "./backend") {
		t.Fatalf("pg's imports were not found: %v", graph["./pg"])
	}
	for from, all := range graph {
		for _, to := range all {
			for root, allowed := range importers {
				if within(to, root) && !within(from, allowed...) {
					t.Errorf("%s imports %s, which only %v may", from, to, allowed)
				}
			}
			for root, allowed := range confined {
				if within(from, root) && within(to, ".") && !within(to, allowed...) {
					t.Errorf("%s imports %s, but may import only %v", from, to, allowed)
				}
			}
			if from != generator && within(from, "./internal/planning") && within(to, "os", "net", "time", "sync", "syscall") ||
				from == "./internal/membership" && within(to, ".", "os", "net", "sync", "syscall", "context") {
				t.Errorf("%s imports %s, but must have no I/O, clock or goroutine", from, to)
			}
		}
	}
}
