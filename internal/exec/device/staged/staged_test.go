package staged_test

import (
	"testing"

	"github.com/gompi/gompi/internal/exec"
	"github.com/gompi/gompi/internal/exec/device/devicetest"
	"github.com/gompi/gompi/internal/exec/device/staged"
	"github.com/gompi/gompi/internal/planning/plan"
)

func newJob(t *testing.T, hosts ...int) *devicetest.Job {
	const ringBytes = 3 * 4096 // It holds a few tiles of each block.
	return devicetest.NewJob(t, hosts, ringBytes, func(r *devicetest.Rank) exec.Path { return staged.New(r.Host, r.Copier) })
}

func TestBuffersOfEveryLengthPassThroughTheRing(t *testing.T) {
	for name, launches := range map[string]int{"one launch": 1, "a launch for each window": 40} {
		t.Run(name, func(t *testing.T) {
			j := newJob(t, 0, 0, 1)
			j.Launches = launches
			for kind := plan.AllReduce; kind <= plan.Scatter; kind++ {
				for _, count := range []int{1, 129, 3000} {
					j.Check(kind, count)
				}
			}
		})
	}
}

func TestARankOnHostMemoryTakesPart(t *testing.T) {
	j := newJob(t, 0, 1)
	j.Ranks[1].OnHost = true
	j.Check(plan.AllReduce, 5000)
	j.Check(plan.AllGather, 5000)
}
