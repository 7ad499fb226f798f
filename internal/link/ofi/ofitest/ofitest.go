// Package ofitest chooses the libfabric and the provider of the processes that a test starts.
package ofitest

import (
	"cmp"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/testkit/testjob"
)

// Provider is a provider of some libfabric.
type Provider struct {
	Name string
	// Environ gives the variables that select it. In a rank it gives none.
	Environ func(t *testing.T) []string
}

var (
	// Real is the installed libfabric, with the provider that GOMPI_TEST_PROVIDER names, or else tcp.
	Real = Provider{"real", func(t *testing.T) []string {
		if !testjob.Child() && !Installed() {
			t.Skip("libfabric is not installed")
		}
		return []string{"FI_PROVIDER=" + RealName()}
	}}
	// Strict is the library in testdata, which demands what efa and cxi demand and shuffles completions.
	Strict = Provider{"strict", buildStrict}

	Providers = []Provider{Real, Strict}
)

// RealName is the name of Real's provider.
func RealName() string { return cmp.Or(os.Getenv("GOMPI_TEST_PROVIDER"), "tcp") }

// Installed reports whether the dynamic linker can find a libfabric.
func Installed() bool {
	for _, dir := range filepath.SplitList(os.Getenv("LD_LIBRARY_PATH")) {
		if _, err := os.Stat(filepath.Join(dir, "libfabric.so.1")); err == nil {
			return true
		}
	}
	known, _ := exec.Command("/sbin/ldconfig", "-p").Output()
	return strings.Contains(string(known), "libfabric.so.1")
}

// LibraryPath gives the variable that makes a process look for libfabric in dir first.
func LibraryPath(dir string) string {
	return "LD_LIBRARY_PATH=" + strings.TrimSuffix(dir+":"+os.Getenv("LD_LIBRARY_PATH"), ":")
}

func buildStrict(t *testing.T) []string {
	if testjob.Child() {
		return nil
	}
	dir := t.TempDir()
	compile := exec.Command("cc", "-shared", "-fPIC", "-Wall", "-Werror", "-Wl,--version-script=strict.map", "-o", filepath.Join(dir, "libfabric.so.1"), "strict.c")
	compile.Dir = sourceDir(t)
	if output, err := compile.CombinedOutput(); err != nil {
		t.Fatalf("cannot build the strict provider: %v\n%s", err, output)
	}
	return []string{LibraryPath(dir), "FI_PROVIDER=strict", "GOMPI_TEST_STRICT_DIR=" + dir}
}

func sourceDir(t *testing.T) string {
	for dir, _ := os.Getwd(); len(dir) > 1; dir = filepath.Dir(dir) {
		source := filepath.Join(dir, "internal/link/ofi/ofitest/testdata")
		if _, err := os.Stat(source); err == nil {
			return source
		}
	}
	t.Fatal("the strict provider's source is not here: run the test inside a clone of gompi")
	return ""
}

// Rerun runs the tests of this binary that match a pattern, with libfabric between their hosts.
func (p Provider) Rerun(t *testing.T, pattern string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", pattern, "-test.v", "-test.short",
		"-test.parallel", flag.Lookup("test.parallel").Value.String())
	cmd.Env = append(append(os.Environ(), "GOMPI_TRANSPORT=shm+ofi"), p.Environ(t)...)
	output, err := cmd.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "    --- PASS: ") {
		t.Errorf("the tests failed, or none ran: %v\n%s", err, output)
	}
}
