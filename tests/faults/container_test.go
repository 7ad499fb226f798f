package faults

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

// contained gives each rank namespaces of its own, or skips the test where that is not permitted.
func contained(t *testing.T, namespaces uintptr) scenario {
	attributes := &syscall.SysProcAttr{Cloneflags: namespaces}
	if os.Getuid() != 0 {
		attributes.Cloneflags |= unix.CLONE_NEWUSER
		attributes.UidMappings = []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}}
		attributes.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}}
	}
	if !testjob.Child() {
		probe := exec.Command("true")
		if namespaces&unix.CLONE_NEWNS != 0 {
			probe = exec.Command("mount", "--make-rprivate", "/")
		}
		probe.SysProcAttr = attributes
		if err := probe.Run(); err != nil {
			t.Skipf("cannot make namespaces here: %v", err)
		}
	}
	return scenario{Job: testjob.Job{Prepare: func(cmd *exec.Cmd) { cmd.SysProcAttr = attributes }}, on: []layout{shm}}
}

func (r *rank) sharedSegments() int {
	maps, err := os.ReadFile("/proc/self/maps")
	r.must(err)
	return strings.Count(string(maps), "/memfd:gompi")
}

// worksBySharedMemory checks that the job has not merely fallen back on TCP.
func (r *rank) worksBySharedMemory() {
	r.Helper()
	r.init(pg.WithTransport("shm"))
	r.must(r.sum(r.g, 1<<20))
}

func TestTinyOrReadOnlyDevShm(t *testing.T) {
	contained(t, unix.CLONE_NEWNS|unix.CLONE_NEWIPC).launch(t, func(r *rank) {
		r.must(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
		r.must(unix.Mount("tmpfs", "/dev/shm", "tmpfs", uintptr(r.id%2*unix.MS_RDONLY), "size=4k"))
		r.worksBySharedMemory()
		r.must(r.g.Close())
	})
}

func TestAcrossPIDNamespaces(t *testing.T) {
	contained(t, unix.CLONE_NEWPID).launch(t, func(r *rank) {
		if os.Getpid() != 1 {
			r.Fatalf("this is process %d", os.Getpid())
		}
		r.worksBySharedMemory()
		if r.meet(); r.id != 0 { // which exits without Close, since a process 1 cannot kill itself
			r.expectDeath(r.sum(r.g, 8), 0)
			r.works(r.shrink(r.g), 1, 2)
			r.must(r.g.Close())
		}
	})
}

func TestWithoutRootOrPtrace(t *testing.T) {
	scenario{on: []layout{shm}}.launch(t, func(r *rank) {
		const nobody = 65534
		if os.Getuid() == 0 {
			if err := errors.Join(syscall.Setgid(nobody), syscall.Setuid(nobody)); err != nil {
				r.Logf("staying root: %v", err)
			}
		}
		r.must(unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0))
		r.worksBySharedMemory()
		r.must(r.g.Close())
	})
}

// refuseMemfd has memfd_create fail in every thread, as a sandbox's seccomp filter would.
func (r *rank) refuseMemfd() {
	filter := []unix.SockFilter{
		{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS},
		{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: unix.SYS_MEMFD_CREATE, Jf: 1},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ERRNO | uint32(unix.EPERM)},
		{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW},
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	r.must(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0))
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	_, _, _ = unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_TSYNC, uintptr(unsafe.Pointer(&program)))
	if _, err := unix.MemfdCreate("test", 0); !errors.Is(err, unix.EPERM) {
		r.Fatalf("under the filter, memfd_create gives %v", err)
	}
}

func TestWhereMemfdIsRefused(t *testing.T) {
	scenario{on: pairs}.launch(t, func(r *rank) {
		r.refuseMemfd()
		r.init()
		r.must(r.sum(r.g, 1<<20))
		r.must(r.g.Close())
	})
}

func TestAHundredGroupsFitTheUsualDescriptorLimit(t *testing.T) {
	scenario{on: []layout{{"shm", []int{0, 0, 0, 0}}}}.run(t, func(r *rank) {
		const groups, each = 100, 7
		before := r.descriptors()
		for range groups {
			g := r.spare()
			defer func() { r.must(g.Close()) }()
		}
		r.meet()
		r.eventually("the descriptors of the set-up to be closed", func() bool { return r.descriptors() <= before+groups*each })
		r.meet()
	})
}

// limited runs f under a lower limit.
func (r *rank) limited(resource int, limit uint64, f func()) {
	var old unix.Rlimit
	r.must(unix.Getrlimit(resource, &old))
	r.must(unix.Setrlimit(resource, &unix.Rlimit{Cur: limit, Max: old.Max}))
	defer func() { r.must(unix.Setrlimit(resource, &old)) }()
	f()
}

func (r *rank) descriptors() int {
	entries, err := os.ReadDir("/proc/self/fd")
	r.must(err)
	return len(entries) - 1
}

// procStatus gives a number from /proc/self/status. Sizes are in KiB.
func (r *rank) procStatus(field string) int {
	status, err := os.ReadFile("/proc/self/status")
	r.must(err)
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	value, err := strconv.Atoi(strings.Fields(rest)[0])
	r.must(err)
	return value
}

// Rank 1 runs out at each point of making and using a group in turn, until it has enough.
func TestOutOfDescriptors(t *testing.T) {
	scenario{on: []layout{{"mixed", []int{0, 0, 1}}}}.launch(t, func(r *rank) {
		for spare, worked := 0, false; !worked; spare++ {
			r.init()
			r.meet()
			var err error
			attempt := func() {
				var g *pg.Group
				if g, err = r.g.NewGroup(r.Context(), r.allBut()); err == nil {
					err = errors.Join(r.sum(g, 8), pg.Barrier(r.Context(), g), g.Close())
				}
			}
			if r.id != 1 {
				_ = r.inTime(func() error { attempt(); return err })
			} else if r.limited(unix.RLIMIT_NOFILE, uint64(r.descriptors()+spare), attempt); err != nil {
				r.expect(err, pg.ErrSystem)
				r.g.Abort() // as its exit would
			} else if spare == 0 {
				r.Fatal("the limit has no effect")
			}
			r.meet()
			worked = pg.Barrier(r.Context(), r.g) == nil
			r.must(r.g.Close())
		}
	})
}

func TestOutOfAddressSpace(t *testing.T) {
	scenario{Job: testjob.Job{Env: []string{"MALLOC_ARENA_MAX=1"}}, on: pairs[:1]}.launch(t, func(r *rank) {
		// The limit leaves the Go runtime room, and a group needs more for its 64 VCIs.
		r.init(pg.WithVCIs(64))
		if r.meet(); r.id == 1 {
			r.limited(unix.RLIMIT_AS, uint64(r.procStatus("VmSize")+400<<10)<<10, func() {
				_, err := r.g.NewGroup(r.Context(), r.allBut())
				r.expect(err, pg.ErrSystem, "rank 1 cannot map", "shared memory", "ulimit -v")
			})
			r.g.Abort()
		} else if g, err := r.g.NewGroup(r.Context(), r.allBut()); err == nil {
			r.expect(r.sum(g, 8), pg.ErrSystem, "rank 1 cannot map") // and not that it has died
			r.must(g.Close())
		} else if r.g.Err() == nil {
			r.expect(err, pg.ErrSystem, "rank 1 cannot map")
		}
		r.expect(r.failure(r.g), pg.ErrAborted)
		r.must(r.g.Close())
	})
}

func TestKillingAllRanksLeavesNoFile(t *testing.T) {
	s := killing([]layout{mixed}, 0, 1, 2, 3)
	if !testjob.Child() {
		home := t.TempDir()
		s.Env = []string{"HOME=" + home, "TMPDIR=" + home, "XDG_RUNTIME_DIR=" + home}
		s.Prepare = func(cmd *exec.Cmd) { cmd.Dir = home }
		t.Cleanup(func() {
			if left, err := os.ReadDir(home); err != nil || len(left) > 0 {
				t.Errorf("left behind: %v, %v", left, err)
			}
		})
	}
	s.run(t, func(r *rank) {
		r.must(r.sum(r.g, 1<<18))
		// Other programs use /dev/shm and /tmp too, so look at what this one holds.
		maps, err := os.ReadFile("/proc/self/maps")
		r.must(err)
		for line := range strings.Lines(string(maps)) {
			if strings.Fields(line)[1][3] == 's' && !strings.HasSuffix(line, "(deleted)\n") {
				r.Fatalf("a file is mapped: %s", line)
			}
		}
		for fd := range r.descriptors() + 64 {
			address, _ := unix.Getsockname(fd)
			if socket, ok := address.(*unix.SockaddrUnix); ok && strings.HasPrefix(socket.Name, "/") {
				r.Fatalf("a socket is bound to %s", socket.Name)
			}
			if path, _ := os.Readlink(fmt.Sprint("/proc/self/fd/", fd)); strings.HasPrefix(path, "/dev/shm/") || strings.HasPrefix(path, "/tmp/") {
				r.Fatalf("%s is open", path)
			}
		}
		r.meet()
		die()
	})
}
