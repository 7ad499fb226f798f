// Package doctor describes a host as gompi sees it, and tries each path that data can take there.
package doctor

import (
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/data/reduce"
)

// A Section is facts under a title.
type Section struct {
	Title string `json:"title"`
	Facts []Fact `json:"facts"`
}

// A Fact is one line of a section. One that failed makes the whole examination fail.
type Fact struct {
	Name   string `json:"name"`
	Value  string `json:"value"`
	Failed bool   `json:"failed,omitempty"`
}

func (s *Section) add(name, format string, args ...any) {
	s.Facts = append(s.Facts, Fact{Name: name, Value: fmt.Sprintf(format, args...)})
}

func (s *Section) fail(name, text string) {
	s.Facts = append(s.Facts, Fact{Name: name, Value: "FAILED: " + text, Failed: true})
}

func (s Section) String() string {
	text := s.Title + "\n"
	for _, fact := range s.Facts {
		text += fmt.Sprintf("  %-21s %s\n", fact.Name, fact.Value)
	}
	return text
}

func cpu() Section {
	s := Section{Title: "CPU"}
	info := read("/proc/cpuinfo")
	s.add("model", "%s (%s)", field(info, "model name"), runtime.GOARCH)
	s.add("cores", "%d usable by this process", runtime.NumCPU())
	relevant := []string{"avx2", "f16c", "fma", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512_bf16", "asimd", "sve"}
	present := strings.Fields(field(info, "flags") + " " + field(info, "Features"))
	s.add("features", "%s", list(slices.DeleteFunc(relevant, func(name string) bool { return !slices.Contains(present, name) })))
	s.add("reductions", "%v", reduce.Best())
	return s
}

func interfaces() Section {
	s := Section{Title: "Network interfaces"}
	all, err := net.Interfaces()
	if err != nil {
		s.add("unknown", "%v", err)
	}
	for _, nic := range all {
		details := []string{"down"}
		if nic.Flags&net.FlagUp != 0 {
			details = []string{"up", "MTU " + strconv.Itoa(nic.MTU)}
		}
		if speed, _ := strconv.Atoi(read("/sys/class/net/" + nic.Name + "/speed")); speed > 0 {
			details = append(details, fmt.Sprintf("%d Mb/s", speed))
		}
		addresses, _ := nic.Addrs()
		for _, address := range addresses {
			details = append(details, address.String())
		}
		s.add(nic.Name, "%s", list(details))
	}
	return s
}

func limits() Section {
	s := Section{Title: "Limits"}
	var system unix.Utsname
	_ = unix.Uname(&system)
	s.add("kernel", "Linux %s", unix.ByteSliceToString(system.Release[:]))
	if kib, err := strconv.Atoi(strings.TrimSuffix(field(read("/proc/meminfo"), "MemAvailable"), " kB")); err == nil {
		s.add("memory", "%d MiB available", kib>>10)
	}
	if bytes, err := strconv.Atoi(read("/sys/fs/cgroup/memory.max")); err == nil {
		s.add("container memory", "%d MiB", bytes>>20)
	}
	var quota, period float64
	if _, err := fmt.Sscan(read("/sys/fs/cgroup/cpu.max"), &quota, &period); err == nil {
		s.add("container CPU", "%.3g cores", quota/period)
	}
	s.add("open files", "%s", limit(unix.RLIMIT_NOFILE, 0, ""))
	s.add("processes", "%s", limit(unix.RLIMIT_NPROC, 0, ""))
	s.add("address space", "%s", limit(unix.RLIMIT_AS, 20, " MiB"))
	s.add("locked memory", "%s", limit(unix.RLIMIT_MEMLOCK, 10, " KiB"))
	const hugePages = "/sys/kernel/mm/transparent_hugepage/"
	s.add("huge pages", "%s for private memory, %s for shared", chosen(read(hugePages+"enabled")), chosen(read(hugePages+"shmem_enabled")))
	if scope := read("/proc/sys/kernel/yama/ptrace_scope"); scope != "" {
		s.add("ptrace scope", "%s", scope)
	}
	return s
}

func limit(resource int, shift uint, unit string) string {
	var r unix.Rlimit
	switch {
	case unix.Getrlimit(resource, &r) != nil:
		return "unknown"
	case r.Cur == unix.RLIM_INFINITY:
		return "unlimited"
	}
	return strconv.FormatUint(r.Cur>>shift, 10) + unit
}

// read is empty for a file that this system lacks.
func read(path string) string {
	text, _ := os.ReadFile(path)
	return strings.TrimSpace(string(text))
}

// field finds a value in lines of the form "name: value".
func field(text, name string) string {
	for line := range strings.Lines(text) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return "unknown"
}

// chosen finds the current value in a setting such as "always [madvise] never".
func chosen(setting string) string {
	_, rest, found := strings.Cut(setting, "[")
	if !found {
		return "unknown"
	}
	value, _, _ := strings.Cut(rest, "]")
	return value
}

func list(items []string) string {
	if len(items) == 0 {
		return "none"
	}
	return strings.Join(items, ", ")
}
