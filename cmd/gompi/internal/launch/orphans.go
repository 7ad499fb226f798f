package launch

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// guardScript kills the process groups on the last line of its input, once that input ends. A
// guard that is stopped when the launcher dies gets SIGHUP from the kernel.
const guardScript = `trap '' HUP; while read -r line; do groups=$line; done; [ -z "$groups" ] || kill -s KILL -- $groups`

// A reaper keeps the ranks' descendants from outliving the job, in two ways. The launcher
// adopts those that lose their parent, even in another session, and kills them at the end. For
// the case that the launcher is itself killed, a guard process waits for a pipe to close.
type reaper struct {
	// The inherited children were there before the job began, such as a shell's process substitution.
	inherited  []int
	guardInput io.WriteCloser // It is nil on a system with no shell.
}

func newReaper() *reaper {
	r := &reaper{inherited: children()}
	_ = unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
	guard := &exec.Cmd{Path: "/bin/sh", Args: []string{"gompi-guard", "-c", guardScript}, SysProcAttr: &syscall.SysProcAttr{Setpgid: true}}
	if pipe, err := guard.StdinPipe(); err == nil && guard.Start() == nil {
		r.guardInput = pipe
	}
	return r
}

// guard replaces the list of process groups that die with the launcher.
func (r *reaper) guard(groups []int) {
	if r.guardInput == nil {
		return
	}
	var line []byte
	for _, group := range groups {
		line = fmt.Appendf(line, "-%d ", group)
	}
	_, _ = r.guardInput.Write(append(line, '\n'))
}

// close kills and reaps every descendant, the guard included, a generation at a time.
func (r *reaper) close() {
	for {
		var killed []int
		for _, pid := range children() {
			if !slices.Contains(r.inherited, pid) && syscall.Kill(pid, syscall.SIGKILL) == nil {
				killed = append(killed, pid)
			}
		}
		if len(killed) == 0 {
			break
		}
		for _, pid := range killed {
			_, _ = syscall.Wait4(pid, nil, 0, nil)
		}
	}
	if r.guardInput != nil {
		r.guard(nil)
		_ = r.guardInput.Close()
	}
}

func children() []int {
	self := strconv.Itoa(os.Getpid())
	if link, _ := os.Readlink("/proc/self"); link != self {
		return nil // This /proc numbers the processes of another namespace.
	}
	var pids []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		stat, _ := os.ReadFile("/proc/" + entry.Name() + "/stat")
		afterName := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		if len(afterName) > 1 && afterName[1] == self {
			pids = append(pids, pid)
		}
	}
	return pids
}
