//go:build cgo

package cuda

// #define _GNU_SOURCE
// #include <dlfcn.h>
// static void *find_break(void) { return dlsym(RTLD_DEFAULT, "__curbrk"); }
import "C"

import (
	"bytes"
	"os"
	"strconv"
	"sync/atomic"
)

// The heap below the program break is where malloc puts small arrays, and is never device memory.
// Comparing addresses is much quicker than asking the loader or the driver, which a small call would notice.
var heapStart, heapEnd = findHeap()

// findHeap gives the start of that heap and glibc's variable for its end, or nil if either is unknown.
func findHeap() (start uintptr, end *uintptr) {
	const startField = 47 - 3 // This is start_brk in proc(5), counted from the field after the name.
	stat, _ := os.ReadFile("/proc/self/stat")
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startField {
		return 0, nil
	}
	address, err := strconv.ParseUint(string(fields[startField]), 10, 64)
	if err != nil || address == 0 {
		return 0, nil
	}
	return uintptr(address), (*uintptr)(C.find_break())
}

func inHeap(p uintptr) bool {
	return heapEnd != nil && heapStart <= p && p < atomic.LoadUintptr(heapEnd)
}
