//go:build cgo

package forksafe

import (
	"os/exec"
	"testing"
)

// A test file cannot use cgo, so the forking is done by a program.
func TestChildClosesWhatIsTracked(t *testing.T) {
	const want = `untracked 1
held 0
reused by the child 1
forgotten 1
listener 0
reused by the parent 1
high 0
`
	got, err := exec.CommandContext(t.Context(), "go", "run", "./testdata/forker").CombinedOutput()
	if err != nil || string(got) != want {
		t.Errorf("%v; the children had:\n%swant:\n%s", err, got, want)
	}
}
