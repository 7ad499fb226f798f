// Package faults kills, stops, aborts and confuses real processes, and checks what the others say.
//
// No test here times anything closely: "promptly" only has to be told from "at the timeout". The
// chaos run in ../chaos measures how long detection takes.
package faults

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/expect"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

const (
	// promptly is half of the timeout that jobs have by default.
	promptly = 30 * time.Second
	// large is more elements than any link holds, and beyond every algorithm's threshold.
	large = 3 << 20

	meetingPlace = "GOMPI_TEST_MEETING_PLACE"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // the jobs mostly wait
	os.Exit(m.Run())
}

// layout puts ranks on hosts.
type layout struct {
	name  string
	hosts []int
}

var (
	shm   = layout{"shm", []int{0, 0, 0}}
	tcp   = layout{"tcp", []int{0, 1, 2}}
	mixed = layout{"mixed", []int{0, 0, 1, 1}}
	// In wide, some ranks are not each other's neighbours, so news has to be passed on.
	wide = layout{"wide", []int{0, 0, 1, 2, 3, 3, 4, 5, 6, 7, 8}}

	pairs     = []layout{{"shm", []int{0, 0}}, {"tcp", []int{0, 1}}}
	bothLinks = []layout{shm, tcp}
	everyLink = []layout{shm, tcp, mixed, wide}
)

// scenario is a job on each of several layouts.
type scenario struct {
	testjob.Job
	on     []layout
	device bool
}

// rank is one process of a scenario.
type rank struct {
	*testing.T
	g        *pg.Group
	id, size int
	device   *cuda.Device
	stream   pg.Stream
	meetings int
}

// launch runs body on every rank, which has yet to call Init.
func (s scenario) launch(t *testing.T, body func(r *rank)) {
	t.Parallel()
	for _, l := range s.on {
		t.Run(l.name, func(t *testing.T) {
			t.Parallel()
			if s.device {
				cudatest.Setup(t)
			}
			job := s.Job
			job.Ranks, job.Hosts = len(l.hosts), l.hosts
			if !testjob.Child() {
				job.Env = append(slices.Clip(job.Env), meetingPlace+"="+t.TempDir())
			}
			job.Launch(t, func(t *testing.T, id int) {
				r := &rank{T: t, id: id, size: job.Ranks}
				if s.device {
					r.openDevice()
				}
				body(r)
			})
		})
	}
}

// run runs body once every rank has its group, and closes that if body has not.
func (s scenario) run(t *testing.T, body func(r *rank)) {
	s.launch(t, func(r *rank) {
		r.meet()
		r.init()
		r.meet()
		defer func() {
			if r.Failed() {
				r.g.Abort()
			}
			if err := r.g.Close(); err != nil {
				r.Errorf("Close: %v", err)
			}
		}()
		body(r)
	})
}

func (r *rank) init(options ...pg.Option) {
	var err error
	r.g, err = pg.Init(r.Context(), options...)
	r.must(err)
}

// meet is a barrier that owes nothing to gompi, for all ranks but the absent.
func (r *rank) meet(absent ...int) {
	r.Helper()
	r.meetings++
	r.signal(fmt.Sprint(r.meetings, "-", r.id))
	for peer := range r.size {
		if !slices.Contains(absent, peer) {
			r.await(fmt.Sprint(r.meetings, "-", peer))
		}
	}
}

// signal tells the other ranks that something has happened, and this rank's process ID.
func (r *rank) signal(event string) {
	r.must(os.Symlink(strconv.Itoa(os.Getpid()), filepath.Join(os.Getenv(meetingPlace), event)))
}

func (r *rank) await(event string) (pid int) {
	r.Helper()
	r.eventually(event, func() bool {
		text, _ := os.Readlink(filepath.Join(os.Getenv(meetingPlace), event))
		pid, _ = strconv.Atoi(text)
		return pid != 0
	})
	return pid
}

func (r *rank) eventually(what string, happened func() bool) {
	r.Helper()
	expect.Within(r.T, 2*promptly, what, happened)
}

// inTime fails unless f returns long before the timeout.
func (r *rank) inTime(f func() error) error {
	r.Helper()
	began := time.Now()
	err := f()
	if took := time.Since(began); took > promptly {
		r.Errorf("took %v to return %v", took, err)
	}
	return err
}

func (r *rank) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// expect checks an error's class, and that it says all of words.
func (r *rank) expect(err, class error, words ...string) {
	r.Helper()
	expect.Error(r.T, err, class, words...)
}

// failure waits, without making a call, until g has failed.
func (r *rank) failure(g *pg.Group) error {
	r.Helper()
	return r.inTime(func() error {
		r.eventually("the group to fail", func() bool { return g.Err() != nil })
		return pg.Barrier(r.Context(), g)
	})
}

// spare makes another group of all ranks, for a case that ruins it.
func (r *rank) spare() *pg.Group {
	r.Helper()
	g, err := r.g.NewGroup(r.Context(), r.g.Ranks())
	r.must(err)
	r.must(pg.Barrier(r.Context(), r.g))
	return g
}

func (r *rank) start(g *pg.Group, c pg.Call) *pg.Work {
	r.Helper()
	c.Stream = r.stream
	w, err := g.Start(c)
	r.must(err)
	return w
}

// do makes a call and waits for it, on a device too.
func (r *rank) do(g *pg.Group, c pg.Call) error {
	r.Helper()
	return r.inTime(func() error {
		if r.device == nil {
			return g.Do(r.Context(), c)
		}
		c.Stream = r.stream
		w, err := g.Start(c)
		if err != nil {
			return err
		}
		return w.Wait(r.Context())
	})
}

func die() {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	time.Sleep(time.Hour)
}

// freeze stops this process until a peer thaws it.
func (r *rank) freeze() {
	r.signal("freezing")
	r.must(syscall.Kill(os.Getpid(), syscall.SIGSTOP))
	r.await("thawing")
}

func (r *rank) awaitFrozen() (pid int) {
	pid = r.await("freezing")
	r.eventually("the rank to stop", func() bool {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		return strings.Contains(string(stat), ") T ")
	})
	return pid
}

func (r *rank) thaw() {
	pid := r.awaitFrozen()
	r.signal("thawing")
	r.must(syscall.Kill(pid, syscall.SIGCONT))
}
