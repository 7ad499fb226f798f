package pg_test

import (
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/gompi/gompi/pg"
)

// Work is an alias, for which go doc shows only the comment.
func TestGoDocShowsEveryMethodOfWork(t *testing.T) {
	page, err := exec.Command("go", "doc", ".", "Work").Output()
	if err != nil {
		t.Fatal(err)
	}
	for method := range reflect.TypeFor[*pg.Work]().Methods() {
		if !strings.Contains(string(page), method.Name+"(") {
			t.Errorf("%s is missing from:\n%s", method.Name, page)
		}
	}
}
