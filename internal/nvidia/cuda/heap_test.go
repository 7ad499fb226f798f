//go:build cgo

package cuda

import (
	"fmt"
	"os"
	"regexp"
	"testing"
)

func TestTheHeapIsTheOneThatTheKernelShows(t *testing.T) {
	maps, _ := os.ReadFile("/proc/self/maps")
	var start, end uintptr
	if _, err := fmt.Sscanf(string(regexp.MustCompile(`(?m)^.*\[heap\]$`).Find(maps)), "%x-%x", &start, &end); err != nil || heapEnd == nil {
		t.Skip("this process has no such heap")
	}
	const far = 1 << 30
	if !inHeap(start) || inHeap(start-1) || inHeap(end+far) {
		t.Errorf("the heap is %#x to %#x, not %#x to %#x", start, end, heapStart, *heapEnd)
	}
}
