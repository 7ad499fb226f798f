package main

import (
	"bufio"
	"bytes"
	"context"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

const patience = 2 * time.Minute

// TestMain lets this binary stand in for the command, and for a program that the command starts.
func TestMain(m *testing.M) {
	switch {
	case os.Getenv("BE_GOMPI") == "":
		m.Run()
	case len(os.Args) > 1 && os.Args[1] == "be-stuck":
		beStuck()
	default:
		main()
	}
}

func command(t *testing.T, env []string, args ...string) *exec.Cmd {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, os.Args[0], args...)
	cmd.Env = append(append(append(os.Environ(), "FI_PROVIDER=tcp"), env...), "BE_GOMPI=1", "GORACE=atexit_sleep_ms=0")
	cmd.WaitDelay = 10 * time.Second
	return cmd
}

type outcome struct {
	stdout, stderr string
	code           int
}

func finish(t *testing.T, cmd *exec.Cmd) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// succeed runs the command and gives its standard output.
func succeed(t *testing.T, env []string, args ...string) string {
	t.Helper()
	got := finish(t, command(t, env, args...))
	if got.code != 0 {
		t.Fatalf("gompi %v: %+v", args, got)
	}
	return got.stdout
}

// background is a command that is still running.
type background struct {
	*exec.Cmd
	t     *testing.T
	lines *bufio.Scanner
}

func start(t *testing.T, cmd *exec.Cmd) *background {
	t.Helper()
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Wait() })
	return &background{cmd, t, bufio.NewScanner(stdout)}
}

func (b *background) read(count int) []string {
	b.t.Helper()
	lines := make([]string, count)
	for i := range lines {
		if !b.lines.Scan() {
			b.t.Fatalf("the output ended after %q", lines[:i])
		}
		lines[i] = b.lines.Text()
	}
	return lines
}

func (b *background) signal(sig syscall.Signal) {
	b.t.Helper()
	if err := b.Process.Signal(sig); err != nil {
		b.t.Fatal(err)
	}
}

func (b *background) code() int {
	_ = b.Wait()
	return b.ProcessState.ExitCode()
}

func contains(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%q is missing from:\n%s", want, text)
		}
	}
}

func TestHelp(t *testing.T) {
	contains(t, succeed(t, nil, "--help"), "run", "bench", "doctor", "status")
	for name, flag := range map[string]string{"run": "--ranks", "bench": "--minbytes", "doctor": "--json", "status": "--last"} {
		contains(t, succeed(t, nil, name, "--help"), "gompi "+name, flag)
	}
}

func TestAMistakeGetsOneLine(t *testing.T) {
	for line, want := range map[string]string{
		"stats":                                       "Did you mean this? status",
		"help stats":                                  "Did you mean this? status",
		"run --bogus":                                 "unknown flag: --bogus; see `gompi run --help`",
		"run true":                                    "with -n",
		"run -n 2":                                    "name a program",
		"run -n 0 true":                               "-n is 0",
		"run -n two true":                             `"two"`,
		"run -n 2 --grace -1s true":                   "--grace",
		"run -n 2 no-such-program":                    `cannot run "no-such-program"`,
		"run -n 2 /dev/null":                          "permission denied",
		"bench":                                       "name a test: all_reduce",
		"bench all_reduce":                            "add -n 2",
		"bench everything -n 2":                       `no test "everything"`,
		"bench all_reduce -n -1":                      "-n is -1",
		"bench all_reduce -n 2 -b 1X":                 "write a size as",
		"bench all_reduce -n 2 -b 2M -e 1M":           "-b 2M",
		"bench all_reduce -n 4096 -e 1T":              "exceed this host's memory",
		"bench all_reduce -n 2 -f 1":                  "-f is 1",
		"bench all_reduce -n 2 -f 2 -i 8":             "either with -f",
		"bench all_reduce -n 2 -i 1":                  "larger steps",
		"bench all_reduce -n 2 --iters 0":             "--iters is 0",
		"bench all_reduce -n 2 -d real":               `-d is "real"`,
		"bench all_reduce -n 2 -d int8 -o mulsum":     "not defined on int8",
		"bench all_reduce -n 2 -g 8":                  "-g is 8",
		"bench all_reduce -n 2 --plot x.png":          "must end in .svg",
		"bench all_reduce -n 2 --plot /no/such/x.svg": "no such file",
		"bench reduce -n 2 -r 2":                      "-r is 2",
		"bench latency -n 3":                          "between 2 ranks",
		"bench latency X -n 2":                        "kind of memory",
		"bench latency H H H -n 2":                    "3 kinds of memory",
		"bench latency D H -n 2":                      "needs a GPU",
		"doctor now":                                  "no arguments",
		"status job":                                  "not a process ID",
		"status 1073741824":                           "no process",
		"status --timeout 0":                          "--timeout",
	} {
		got := finish(t, command(t, []string{"CUDA_VISIBLE_DEVICES="}, strings.Fields(line)...))
		if got.code <= 0 || got.stdout != "" || strings.Count(got.stderr, "\n") != 1 || !strings.Contains(got.stderr, want) {
			t.Errorf("gompi %s: want one line with %q, got %+v", line, want, got)
		}
	}
}

func TestArgumentsIgnoreSpacesAndLetterCase(t *testing.T) {
	contains(t, succeed(t, nil, "Run", "-n", " 2 ", "--grace", "5", "--no-label=TRUE ", "echo", "ran"), "ran\nran\n")
	contains(t, succeed(t, nil, "bench", " All_Reduce", "h ", "-n", "1", "-e", " 8 ", "-d", " Double", "-o", "ALL "), "double", "prod")
}
