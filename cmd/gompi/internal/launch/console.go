package launch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// An unfinished line is held back until it has this length, or has waited this long.
	longestLine     = 1 << 20
	longestLineWait = 500 * time.Millisecond
)

// console merges the ranks' output so that no two share a line.
type console struct {
	relays sync.WaitGroup
	ended  atomic.Bool // All ranks have exited.

	mu         sync.Mutex
	unfinished *stream // This stream has written part of a line.
	lost       error   // It says why output was lost, unless its reader merely left.
}

// stream is one rank's standard output or standard error.
type stream struct {
	to    io.Writer
	label string
}

// relay gives a file whose lines appear on to, each after the label.
func (c *console) relay(to io.Writer, label string) (*os.File, error) {
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	c.relays.Go(func() {
		c.copy(&stream{to, label}, r)
		_ = r.Close()
	})
	return w, nil
}

func (c *console) copy(s *stream, r *os.File) {
	var held []byte
	chunk := make([]byte, 32<<10)
	for {
		if len(held) == 0 {
			_ = r.SetReadDeadline(time.Now().Add(longestLineWait))
		}
		ended := c.ended.Load()
		n, err := readEvenIfLate(r, chunk)
		held = append(held, chunk[:n]...)
		ready := bytes.LastIndexByte(held, '\n') + 1
		if err != nil || len(held) >= longestLine {
			ready = len(held)
		}
		if ready > 0 {
			if c.write(s, held[:ready]) != nil {
				return
			}
			held = append(held[:0], held[ready:]...)
			_ = r.SetReadDeadline(time.Now().Add(longestLineWait))
		}
		// A process beyond the launcher's reach may keep the pipe open for ever.
		if err != nil && (!errors.Is(err, os.ErrDeadlineExceeded) || ended && ready == 0) {
			return
		}
	}
}

// readEvenIfLate reads what the pipe holds even if its deadline has passed, which happens when the
// launcher was stopped. It then returns the data together with the deadline's error.
func readEvenIfLate(pipe *os.File, chunk []byte) (int, error) {
	n, err := pipe.Read(chunk)
	if !errors.Is(err, os.ErrDeadlineExceeded) {
		return n, err
	}
	if raw, rawErr := pipe.SyscallConn(); rawErr == nil {
		_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), chunk) })
	}
	return max(n, 0), err
}

func (c *console) write(s *stream, text []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.unfinished != s {
		c.finishLine()
	}
	var labelled []byte
	for line := range bytes.Lines(text) {
		if c.unfinished == nil {
			labelled = append(labelled, s.label...)
		}
		labelled, c.unfinished = append(labelled, line...), nil
	}
	if text[len(text)-1] != '\n' {
		c.unfinished = s
	}
	_, err := s.to.Write(labelled)
	if err != nil && !errors.Is(err, unix.EPIPE) {
		c.lost = fmt.Errorf("cannot pass on the ranks' output: %w", err)
	}
	return err
}

func (c *console) finishLine() {
	if c.unfinished != nil {
		_, _ = io.WriteString(c.unfinished.to, "\n")
		c.unfinished = nil
	}
}

// drain returns once all that the ranks wrote has been passed on.
func (c *console) drain() error {
	c.ended.Store(true)
	c.relays.Wait()
	c.finishLine()
	return c.lost
}

// input is rank 0's standard input. A terminal would stop a process that reads it from outside
// the foreground group, so the launcher reads for the rank, whenever it is in the foreground.
func input() *os.File {
	if _, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP); err != nil {
		return os.Stdin
	}
	r, w, err := os.Pipe()
	if err != nil {
		return os.Stdin
	}
	go func() {
		_, _ = io.Copy(w, terminal{})
		_ = w.Close()
	}()
	return r
}

type terminal struct{}

func (terminal) Read(p []byte) (int, error) {
	for {
		ready, _ := unix.Poll([]unix.PollFd{{Fd: int32(unix.Stdin), Events: unix.POLLIN}}, -1)
		foreground, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
		if err != nil || ready > 0 && foreground == unix.Getpgrp() {
			return os.Stdin.Read(p)
		}
		time.Sleep(longestLineWait)
	}
}
