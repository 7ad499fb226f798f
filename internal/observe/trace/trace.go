// Package trace writes a timeline in Chrome's JSON array format, which Perfetto opens.
//
// All ranks of a job on one host append to one file, and any of them may be killed at any time.
// The format needs no closing bracket, so the file is complete after every write. Each rank of
// each group appears as a process, and its tracks as threads.
package trace

import (
	"errors"
	"fmt"
	"hash/fnv"
	"os"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
)

const (
	// bufferLimit is the size at which Span writes without waiting for Flush.
	bufferLimit = 256 << 10
	// maxLanes bounds the rows over which a track's overlapping spans are spread.
	maxLanes = 16
)

// A lane is a row of the timeline. The format lets spans in a row nest but not overlap.
type lane struct {
	tid  int
	free time.Duration // Its last span ended at this time.
}

// Writer records one rank of one group. It is safe for concurrent use.
type Writer struct {
	group string
	rank  int
	pid   int
	// Times are written on CLOCK_MONOTONIC, which a host's ranks share. It read uptime at opened.
	opened time.Time
	uptime time.Duration

	mu     sync.Mutex
	file   *os.File // It is nil once closed.
	err    error    // A write failed with this, and ended the trace.
	events events
	tracks map[string][]lane
}

// Open joins the job's file in dir, and makes both if need be.
func Open(dir, job, group string, rank int) (*Writer, error) {
	host, _ := os.Hostname()
	file, err := join(dir, fmt.Sprintf("gompi-%s-%s.json", fileSafe(job), fileSafe(host)))
	if err != nil {
		return nil, fault.New(fault.ErrSystem, "rank %d cannot write its trace: %w; point GOMPI_TRACE at a writable directory", rank, err)
	}
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It cannot fail for this clock.
	w := &Writer{
		group: group, rank: rank, pid: identifier(group) + rank,
		opened: time.Now(), uptime: time.Duration(now.Nano()),
		file: file, tracks: map[string][]lane{},
	}
	w.events.name("process_name", w.pid, w.pid, fmt.Sprintf("rank %d of group %s", rank, group))
	w.Flush()
	return w, nil
}

// join opens the file for appending. Whoever finds it empty writes the opening bracket.
func join(dir, name string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_APPEND|unix.O_NOFOLLOW, 0o666)
	if err != nil {
		return nil, err
	}
	// On a file system without locks, the small risk of two brackets is better than no trace.
	fd := int(file.Fd())
	for errors.Is(unix.Flock(fd, unix.LOCK_EX), unix.EINTR) {
		continue
	}
	info, err := file.Stat()
	if err == nil && info.Size() == 0 {
		_, err = file.Write(opening())
	}
	_ = unix.Flock(fd, unix.LOCK_UN)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// Span records a finished operation on a track. Spans may overlap, and come in any order.
func (w *Writer) Span(track, name string, start, end time.Time, seq uint64, bytes int, algorithm string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file == nil || w.err != nil {
		return
	}
	s := span{name: name, algorithm: algorithm, seq: seq, bytes: bytes, pid: w.pid}
	s.start = max(0, w.uptime+start.Sub(w.opened))
	row := w.lane(track, s.start)
	if row.free > s.start {
		s.hidden, s.start = row.free-s.start, row.free
	}
	row.free = max(s.start, w.uptime+end.Sub(w.opened))
	s.tid, s.length = row.tid, row.free-s.start
	w.events.span(&s)
	if w.events.size() >= bufferLimit {
		w.flush()
	}
}

// lane gives the track's first lane that is free at start, else a new one, else the one that
// becomes free first.
func (w *Writer) lane(track string, start time.Duration) *lane {
	lanes, earliest := w.tracks[track], 0
	for i := range lanes {
		if lanes[i].free <= start {
			return &lanes[i]
		}
		if lanes[i].free < lanes[earliest].free {
			earliest = i
		}
	}
	if len(lanes) == maxLanes {
		return &lanes[earliest]
	}
	label := track
	if len(lanes) > 0 {
		label = fmt.Sprintf("%s (%d)", track, len(lanes)+1)
	}
	tid := identifier(fmt.Sprintf("%s/%d/%s", w.group, w.rank, track)) + len(lanes)
	w.events.name("thread_name", w.pid, tid, label)
	w.tracks[track] = append(lanes, lane{tid: tid})
	return &w.tracks[track][len(lanes)]
}

// Flush writes what has been recorded. A failure ends the trace, and Close reports it.
func (w *Writer) Flush() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.flush()
}

func (w *Writer) flush() {
	if blocks := w.events.take(); len(blocks) > 0 && w.err == nil {
		_, w.err = w.file.Write(blocks)
	}
}

// Close flushes and leaves the file. Later calls of any method do nothing.
func (w *Writer) Close() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file == nil {
		return nil
	}
	w.flush()
	err := errors.Join(w.err, w.file.Close())
	w.file = nil
	if err != nil {
		return fault.New(fault.ErrSystem, "the trace of rank %d is incomplete: %w", w.rank, err)
	}
	return nil
}

// identifier makes a positive process or thread ID that needs no agreement between ranks, and
// leaves room in 31 bits to count on from it.
func identifier(name string) int {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(name))
	return 1 + int(hash.Sum32()>>2)
}

func fileSafe(name string) string {
	safe := []byte(name)
	for i, c := range safe {
		if (c < '0' || c > '9') && (c < 'a' || c > 'z') && (c < 'A' || c > 'Z') && c != '.' && c != '-' {
			safe[i] = '_'
		}
	}
	return string(safe)
}
