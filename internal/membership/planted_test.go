package membership

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var plant = flag.Bool("plant", false, "check that the simulation finds planted bugs, which takes a build for each")

// bugs are changes to the source, each of which must break a promise in the simulation.
var bugs = []struct{ name, file, right, wrong string }{
	{"reports are not passed on", "round.go", "peer < len(m.peers) && m.peers[peer].accepted", "peer < 0"},
	{"nobody waits for the votes", "round.go", " || !r.view.unanimous(r.reports)", ""},
	{"a stale group is not abandoned", "round.go", "r.view == nil || r.forming.Name != r.view.Name", "r.view == nil"},
	{"the least size is ignored", "round.go", "Len() < r.view.least", "Len() < 0"},
	{"the outcome is not passed on", "outcome.go", "m.broadcast(Message{Outcome: outcome})", "if formed { m.broadcast(Message{Outcome: outcome}) }"},
	{"a failed group's name is used again", "outcome.go", "r.own.Attempt++", ""},
	{"latecomers are not told", "machine.go", "m.driver.Send(rank, Message{Outcome: p.last})", ""},
	{"a suspicion counts at one end only", "view.go", "cuts[peer].add(rank)", ""},
	{"the search is greedy", "clique.go", "searchBudget = 20_000", "searchBudget = 0"},
	{"pings are rare", "detector.go", "pingAfter   = 300", "pingAfter   = 900"},
	{"a stop of this process counts", "detector.go", " && d.probes >= leastProbes", ""},
}

func TestPlantedBugsAreFound(t *testing.T) {
	for _, bug := range bugs {
		t.Run(bug.name, func(t *testing.T) {
			source, err := os.ReadFile(bug.file)
			if err != nil || strings.Count(string(source), bug.right) != 1 {
				t.Fatalf("%s does not have %q once: %v", bug.file, bug.right, err)
			}
			if !*plant {
				t.Skip("it needs -plant")
			}
			changed, overlay := filepath.Join(t.TempDir(), bug.file), filepath.Join(t.TempDir(), "overlay.json")
			replace, _ := json.Marshal(map[string]any{"Replace": map[string]string{bug.file: changed}})
			for path, text := range map[string]string{changed: strings.Replace(string(source), bug.right, bug.wrong, 1), overlay: string(replace)} {
				if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
					t.Fatal(err)
				}
			}
			output, _ := exec.Command("go", "test", "-vet=off", "-overlay", overlay, "-failfast", "-run", "Simulation|Detector", ".", "-schedules", "100000").CombinedOutput()
			found := regexp.MustCompile("broken promise.*").Find(output)
			if found == nil {
				t.Fatalf("it was not found:\n%s", output)
			}
			t.Logf("%s", found)
		})
	}
}
