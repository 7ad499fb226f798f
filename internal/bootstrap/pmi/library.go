//go:build cgo

package pmi

import (
	"cmp"
	"fmt"
	"os"
	"regexp"
	"strconv"
)

const libraryName = "libpmix.so.2"

var (
	mappedLibrary = regexp.MustCompile(`(?m) (/.*/libpmix\.so\.2[.\d]*)$`)
	parentLine    = regexp.MustCompile(`(?m)^PPid:\s*(\d+)$`)
)

// findLibrary gives the libpmix that this process or its nearest ancestor has loaded. That is the
// launcher's own, which often lies in a prefix that the dynamic linker does not search.
func findLibrary() string {
	var path string
	for pid := os.Getpid(); pid > 0 && path == ""; {
		path = searchProcess(pid, "maps", mappedLibrary)
		pid, _ = strconv.Atoi(searchProcess(pid, "status", parentLine))
	}
	return cmp.Or(path, libraryName)
}

// searchProcess gives what the pattern captures in one of a process's files, or "" if it cannot.
func searchProcess(pid int, file string, pattern *regexp.Regexp) string {
	content, _ := os.ReadFile(fmt.Sprintf("/proc/%d/%s", pid, file))
	if match := pattern.FindSubmatch(content); match != nil {
		return string(match[1])
	}
	return ""
}
