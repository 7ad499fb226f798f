package stuck

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/gompi/gompi/internal/observe/record"
)

// Text is the report for people, with at most last finished calls for each VCI.
func (r Report) Text(last int) string {
	if len(r.Groups)+len(r.Silent) == 0 {
		return "No gompi job of this user has an open group on this host. Ranks appear once they have finished init.\n"
	}
	var blocks []string
	for _, g := range r.Groups {
		lines := []string{fmt.Sprintf("job %s, group %s of size %d", g.Job, g.Group, g.Size)}
		for _, rank := range g.Ranks {
			lines = append(lines, describe(rank, last)...)
		}
		for _, finding := range g.Findings {
			lines = append(lines, "  => "+finding)
		}
		if len(g.Findings) == 0 {
			lines = append(lines, "  => no rank is waiting in this group")
		}
		blocks = append(blocks, strings.Join(lines, "\n"))
	}
	for _, process := range r.Silent {
		blocks = append(blocks, fmt.Sprintf("process %d %s", process.PID, process.Problem))
	}
	return strings.Join(blocks, "\n\n") + "\n"
}

func describe(r record.Rank, last int) []string {
	lines := []string{fmt.Sprintf("  rank %d (pid %d): %d operations, %d bytes", r.Rank, r.PID, r.Operations, r.Bytes)}
	add := func(format string, args ...any) { lines = append(lines, "    "+fmt.Sprintf(format, args...)) }
	for _, v := range r.VCIs {
		var paths []string
		for _, path := range slices.Sorted(maps.Keys(v.Paths)) {
			paths = append(paths, fmt.Sprint(v.Paths[path], " ", path))
		}
		if len(paths) > 0 {
			add("VCI %d  paths %s", v.Index, strings.Join(paths, ", "))
		}
		for _, c := range v.Last {
			if c.Seq <= v.Finished && v.Finished-c.Seq < uint64(last) {
				add("VCI %d  done  %d: %s", v.Index, c.Seq, c.Text)
			}
		}
		if v.Current != "" {
			add("VCI %d  now   %d: %s (no progress for %.1f s)", v.Index, v.Finished+1, v.Current, v.Seconds)
		}
		if v.Issued > v.Finished+1 {
			add("VCI %d  %d more queued", v.Index, v.Issued-v.Finished-1)
		}
	}
	for _, t := range r.Transfers {
		add("%s (for %.1f s)", t.Text, t.Seconds)
	}
	return lines
}
