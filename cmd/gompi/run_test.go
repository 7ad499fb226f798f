package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/gompi/gompi/internal/testkit/expect"
)

// script runs a shell script as some ranks.
func script(t *testing.T, ranks int, text string, flags ...string) *exec.Cmd {
	cmd := command(t, nil, slices.Concat([]string{"run", "-n", strconv.Itoa(ranks)}, flags, []string{"--", "sh", "-c", text})...)
	cmd.Env = append(cmd.Env, "SCRATCH="+t.TempDir())
	return cmd
}

func sortedLines(text string) []string {
	return slices.Sorted(strings.SplitSeq(strings.TrimSuffix(text, "\n"), "\n"))
}

// lastNumbers reads the process ID at the end of each line.
func lastNumbers(t *testing.T, lines []string) []int {
	t.Helper()
	pids := make([]int, len(lines))
	for i, line := range lines {
		var err error
		if pids[i], err = strconv.Atoi(line[strings.LastIndexByte(line, ' ')+1:]); err != nil {
			t.Fatal(err)
		}
	}
	return pids
}

// state is the letter that ps shows for a process, or "Z" if it has gone altogether.
func state(pid int) string {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	if err != nil {
		return "Z"
	}
	_, rest, _ := strings.Cut(string(stat), ") ")
	return rest[:1]
}

func guardOf(t *testing.T, launcher int) int {
	t.Helper()
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		line, _ := os.ReadFile("/proc/" + entry.Name() + "/cmdline")
		status, _ := os.ReadFile("/proc/" + entry.Name() + "/status")
		if strings.HasPrefix(string(line), "gompi-guard") && strings.Contains(string(status), fmt.Sprintf("\nPPid:\t%d\n", launcher)) {
			return lastNumbers(t, []string{entry.Name()})[0]
		}
	}
	t.Fatal("the launcher has no guard")
	return 0
}

func TestRunFailsIfOutputIsLost(t *testing.T) {
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Skip(err)
	}
	defer func() { _ = full.Close() }()
	var stderr strings.Builder
	cmd := script(t, 2, "echo result")
	cmd.Stdout, cmd.Stderr = full, &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("the launcher ended with %v", err)
	}
	contains(t, stderr.String(), "no space left on device")
}

func TestRunSetsTheEnvironment(t *testing.T) {
	var secrets []string
	for range 2 {
		cmd := script(t, 3, `echo $RANK $LOCAL_RANK $WORLD_SIZE $LOCAL_WORLD_SIZE $MASTER_ADDR $MASTER_PORT $GOMPI_SECRET`)
		cmd.Env = append(cmd.Env, "RANK=9", "GOMPI_SECRET=old", "MASTER_PORT=old")
		lines := sortedLines(finish(t, cmd).stdout)
		shared := strings.Fields(lines[0])[6:]
		if port, _ := strconv.Atoi(shared[0]); port == 0 || len(shared[1]) < 16 || slices.Contains(secrets, shared[1]) {
			t.Errorf("the port and secret are %v", shared)
		}
		secrets = append(secrets, shared[1])
		for rank := range 3 {
			if want := fmt.Sprintf("[%d] %[1]d %[1]d 3 3 127.0.0.1 %s %s", rank, shared[0], shared[1]); lines[rank] != want {
				t.Errorf("got %q, want %q", lines[rank], want)
			}
		}
	}
}

func TestRunLabelsWholeLines(t *testing.T) {
	cmd := script(t, 2, `seq 20000; head -c 100000 /dev/zero | tr '\0' $RANK; echo; cat; printf "no end $RANK" >&2`)
	cmd.Stdin = strings.NewReader("typed\n")
	got := finish(t, cmd)
	want := []string{"[0] typed"}
	for rank := range 2 {
		want = append(want, fmt.Sprintf("[%d] %s", rank, strings.Repeat(strconv.Itoa(rank), 100000)))
		for i := range 20000 {
			want = append(want, fmt.Sprintf("[%d] %d", rank, i+1))
		}
	}
	if slices.Sort(want); !slices.Equal(sortedLines(got.stdout), want) {
		t.Errorf("got %d lines that are not the %d expected", len(sortedLines(got.stdout)), len(want))
	}
	if !slices.Equal(sortedLines(got.stderr), []string{"[0] no end 0", "[1] no end 1"}) {
		t.Errorf("standard error is %q", got.stderr)
	}
}

func TestRunLeavesTheProgramItsFlags(t *testing.T) {
	if got := succeed(t, nil, "run", "-n", "1", "--no-label", "echo", "--help", "-n", "7"); got != "--help -n 7\n" {
		t.Errorf("got %q", got)
	}
}

func TestRunStopsTheRestWhenOneFails(t *testing.T) {
	for ending, want := range map[string]outcome{
		"exit 7":        {"[0] asked\n", "gompi: rank 1 exited with code 7\n", 7},
		"kill -KILL $$": {"[0] asked\n", "gompi: rank 1 was killed by SIGKILL\n", 137},
	} {
		got := finish(t, script(t, 2, `
			if [ $RANK = 0 ]; then trap 'echo asked; exit 1' TERM; sleep 600 & : >$SCRATCH/ready; wait; fi
			until [ -e $SCRATCH/ready ]; do sleep 0.01; done; `+ending))
		if got != want {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}

func TestRunKillsAfterTheGrace(t *testing.T) {
	job := start(t, script(t, 2, `trap '' TERM; echo ready; sleep 600`, "--grace", "50ms"))
	job.read(2)
	job.signal(syscall.SIGTERM)
	if code := job.code(); code != 137 {
		t.Errorf("the exit code is %d", code)
	}
}

func TestRunCanKeepGoing(t *testing.T) {
	got := finish(t, script(t, 2, `
		if [ $RANK = 1 ]; then echo $$ >$SCRATCH/pid; exit 3; fi
		until [ -s $SCRATCH/pid ] && [ ! -e /proc/$(cat $SCRATCH/pid) ]; do sleep 0.01; done
		sleep 0.1; echo survived`, "--keep-going"))
	if got.code != 3 || got.stdout != "[0] survived\n" {
		t.Errorf("got %+v", got)
	}
}

func TestRunReplacesRanksUpToACount(t *testing.T) {
	const body = `
		if [ $RANK = 0 ]; then until [ -e $SCRATCH/done ]; do sleep 0.01; done; exit; fi
		echo "replacement ${GOMPI_REPLACEMENT:-none}"
		case $GOMPI_REPLACEMENT in "") kill -9 $$;; 1) exit 3;; esac
		touch $SCRATCH/done`
	got := finish(t, script(t, 2, body, "--replace", "2"))
	if got.code != 0 || len(sortedLines(got.stdout)) != 3 || !strings.Contains(got.stdout, "[1] replacement 2") ||
		!strings.Contains(got.stderr, "rank 1 was killed by SIGKILL; starting replacement 1 of 2") {
		t.Errorf("got %+v", got)
	}
	if got = finish(t, script(t, 2, body, "--replace", "1")); got.code != 3 {
		t.Errorf("with too few replacements, got %+v", got)
	}
	got = finish(t, script(t, 2, `[ -n "$GOMPI_REPLACEMENT" ] || exit 4; exec sleep 600`, "--replace", "9", "--grace", "1m"))
	if got.code != 4 {
		t.Errorf("with no rank left to join, got %+v", got)
	}
}

func TestRunForwardsSignals(t *testing.T) {
	job := start(t, script(t, 2, `
		trap 'echo USR1' USR1; trap 'echo INT; exit 5' INT
		(trap '' USR1; echo $$; exec sleep 600) &
		while :; do wait; done`, "--keep-going"))
	pids := lastNumbers(t, job.read(2))
	forwarded := func(sig syscall.Signal, name string) {
		job.signal(sig)
		if got := slices.Sorted(slices.Values(job.read(2))); !slices.Equal(got, []string{"[0] " + name, "[1] " + name}) {
			t.Errorf("%v gave %q", sig, got)
		}
	}
	forwarded(syscall.SIGUSR1, "USR1")
	job.signal(syscall.SIGTSTP)
	expect.Within(t, patience, "all stopped", func() bool { return state(pids[0])+state(pids[1])+state(job.Process.Pid) == "TTT" })
	job.signal(syscall.SIGCONT)
	forwarded(syscall.SIGINT, "INT")
	if code := job.code(); code != 5 {
		t.Errorf("the exit code is %d", code)
	}
}

func TestRunLeavesNoOrphan(t *testing.T) {
	got := finish(t, script(t, 2, `sleep 600 & echo $!; setsid sh -c 'sleep 600 & echo $!'`))
	pids := lastNumbers(t, sortedLines(got.stdout))
	if got.code != 0 || len(pids) != 4 || slices.ContainsFunc(pids, func(pid int) bool { return state(pid) != "Z" }) {
		t.Errorf("something is left of %+v", got)
	}
}

func TestRunLeavesNoOrphanWhenKilled(t *testing.T) {
	// The signal that the ranks answer shows that the launcher has finished starting them.
	job := start(t, script(t, 2, `trap 'sleep 600 & echo $!' CONT; echo $$; sleep 600 & while :; do wait; done`))
	pids := lastNumbers(t, job.read(2))
	job.signal(syscall.SIGCONT)
	pids = append(pids, lastNumbers(t, job.read(2))...)
	// The kernel hangs up on the guard if the job is suspended when the launcher dies.
	guard := guardOf(t, job.Process.Pid)
	expect.Within(t, patience, "the guard waits", func() bool { return state(guard) == "S" })
	if err := syscall.Kill(guard, syscall.SIGHUP); err != nil {
		t.Fatal(err)
	}
	job.signal(syscall.SIGKILL)
	expect.Within(t, patience, "all died", func() bool { return !slices.ContainsFunc(pids, func(pid int) bool { return state(pid) != "Z" }) })
}

func TestRunSparesChildrenThatItDidNotStart(t *testing.T) {
	cmd := command(t, nil)
	cmd.Path, cmd.Args = "/bin/sh", []string{"sh", "-c", `sleep 600 >&- 2>&- & echo $!; exec "$0" run -n 1 true`, os.Args[0]}
	pid := lastNumbers(t, sortedLines(finish(t, cmd).stdout))[0]
	if state(pid) == "Z" {
		t.Fatal("the bystander was killed")
	}
	_ = syscall.Kill(pid, syscall.SIGKILL)
}

func TestRunEndsWhenItsReaderLeaves(t *testing.T) {
	cmd := command(t, nil, "run", "-n", "2", "yes")
	reader, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	_ = reader.Close()
	if _ = cmd.Wait(); cmd.ProcessState.ExitCode() != 128+int(syscall.SIGPIPE) {
		t.Errorf("it ended with %v", cmd.ProcessState)
	}
}

// The end of an unfinished line, and the report, are written after the ranks have gone.
func TestRunKeepsTheExitCodeWithNoReader(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = writer.Close() }()
	_ = reader.Close()
	cmd := command(t, nil, "run", "-n", "1", "sh", "-c", "printf unfinished; exit 3")
	cmd.Stdout, cmd.Stderr = writer, writer
	if _ = cmd.Run(); cmd.ProcessState.ExitCode() != 3 {
		t.Errorf("it ended with %v", cmd.ProcessState)
	}
}
