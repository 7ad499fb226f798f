package status

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/gompi/gompi/internal/observe/record"
)

const maxAnswer = 64 << 20

// Process is what one process said, or why it said nothing.
type Process struct {
	PID     int           `json:"pid"`
	Ranks   []record.Rank `json:"ranks"`
	Problem string        `json:"problem,omitempty"`
}

type socket struct {
	name string
	pid  int
}

// Query asks this user's processes in this network namespace, all at once, and gives their
// answers in order of process ID. If pids are given, it asks only those.
func Query(timeout time.Duration, pids ...int) ([]Process, error) {
	table, err := os.ReadFile("/proc/net/unix")
	if err != nil {
		return nil, fmt.Errorf("cannot list this host's sockets: %w", err)
	}
	var (
		mu        sync.Mutex
		processes []Process
		askers    sync.WaitGroup
	)
	deadline := time.Now().Add(timeout)
	for _, s := range listeners(string(table), socketPrefix()) {
		if len(pids) > 0 && !slices.Contains(pids, s.pid) {
			continue
		}
		askers.Go(func() {
			if process, found := ask(s, deadline); found {
				mu.Lock()
				defer mu.Unlock()
				processes = append(processes, process)
			}
		})
	}
	askers.Wait()
	slices.SortFunc(processes, func(a, b Process) int { return cmp.Compare(a.PID, b.PID) })
	return processes, nil
}

// listeners picks the listening sockets with a prefix from the text of /proc/net/unix.
func listeners(table, prefix string) []socket {
	const (
		flagsColumn, nameColumn = 3, 7
		listening               = "00010000"
	)
	var sockets []socket
	for line := range strings.Lines(table) {
		columns := strings.Fields(line)
		if len(columns) != nameColumn+1 || columns[flagsColumn] != listening {
			continue
		}
		rest, ours := strings.CutPrefix(columns[nameColumn], prefix)
		digits, _, _ := strings.Cut(rest, "-")
		if pid, err := strconv.Atoi(digits); ours && err == nil {
			sockets = append(sockets, socket{columns[nameColumn], pid})
		}
	}
	return sockets
}

// ask reports found as false for a process that has just left, or that is not this user's.
func ask(s socket, deadline time.Time) (process Process, found bool) {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Net: "unix", Name: s.name})
	switch {
	case errors.Is(err, syscall.ECONNREFUSED):
		return Process{}, false
	case errors.Is(err, syscall.EAGAIN): // Earlier questions fill its backlog.
		return Process{PID: s.pid, Problem: silence(s.pid)}, true
	case err != nil:
		return Process{PID: s.pid, Problem: "cannot be asked: " + err.Error()}, true
	}
	defer func() { _ = conn.Close() }()
	pid, err := ownPeer(conn)
	if err != nil {
		return Process{}, false
	}
	process.PID = cmp.Or(pid, s.pid) // The kernel says 0 for a process in another PID namespace.
	_ = conn.SetReadDeadline(deadline)
	err = json.NewDecoder(io.LimitReader(conn, maxAnswer)).Decode(&process.Ranks)
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		return Process{}, false
	case errors.Is(err, os.ErrDeadlineExceeded):
		process.Problem = silence(process.PID)
	case err != nil:
		process.Ranks, process.Problem = nil, "gave an answer that this version cannot read: "+err.Error()
	}
	return process, true
}

// silence explains why a process gave no answer.
func silence(pid int) string {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	afterName := stat[bytes.LastIndexByte(stat, ')')+1:]
	switch {
	case bytes.HasPrefix(afterName, []byte(" T")):
		return fmt.Sprintf("is stopped by a signal; resume it with kill -CONT %d", pid)
	case bytes.HasPrefix(afterName, []byte(" t")):
		return "is stopped by a debugger"
	}
	return "did not answer in time"
}
