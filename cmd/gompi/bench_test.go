package main

import (
	"encoding/json"
	"encoding/xml"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/gompi/gompi/cmd/gompi/internal/bench"
)

var brief = []string{"--iters", "2", "-w", "1"}

func measure(t *testing.T, env []string, line string) bench.Report {
	t.Helper()
	var report bench.Report
	if err := json.Unmarshal([]byte(succeed(t, env, slices.Concat([]string{"bench", "--json"}, brief, strings.Fields(line))...)), &report); err != nil {
		t.Fatal(err)
	}
	for _, row := range report.Rows {
		if row.OutOfPlace.Wrong == nil || report.Wrong != 0 || row.OutOfPlace.Micros <= 0 {
			t.Fatalf("bench %s: %d wrong, and a row with %+v", line, report.Wrong, row.OutOfPlace)
		}
	}
	return report
}

// rows splits the lines that are not comments into columns.
func rows(table string) (columns [][]string) {
	for line := range strings.Lines(table) {
		if !strings.HasPrefix(line, "#") {
			columns = append(columns, strings.Fields(line))
		}
	}
	return columns
}

func TestBenchPrintsTheColumnsOfNCCLTests(t *testing.T) {
	table := succeed(t, nil, strings.Fields("bench all_reduce -n 2 -b 8 -e 1M -f 2 --iters 2")...)
	contains(t, table, "out-of-place", "#wrong", "# Out of bounds values : 0 OK", "# Avg bus bandwidth    : ")
	all := rows(table)
	if len(all) != 18 || !slices.Equal(all[17][:5], []string{"1048576", "262144", "float", "sum", "-1"}) {
		t.Fatalf("wrong rows in:\n%s", table)
	}
	for _, row := range all {
		if len(row) != 13 || row[8] != "0" || row[12] != "0" {
			t.Errorf("wrong row %q", row)
		}
	}
}

func TestBenchEveryCollective(t *testing.T) {
	for name, want := range map[string]struct {
		busFactor   float64
		count, root int
	}{
		"all_reduce": {4.0 / 3, 300000, -1}, "reduce": {1, 300000, 2}, "broadcast": {1, 300000, 2}, "sendrecv": {1, 300000, -1},
		"all_gather": {2.0 / 3, 100000, -1}, "reduce_scatter": {2.0 / 3, 100000, -1}, "alltoall_perf": {2.0 / 3, 100000, -1},
		"gather": {2.0 / 3, 100000, 2}, "scatter": {2.0 / 3, 100000, 2},
	} {
		report := measure(t, nil, name+" -n 3 -r 2 -b 0 -e 1200000 -i 600000")
		row := report.Rows[2]
		if row.Size != 1200000 || row.Count != want.count || row.Root != want.root {
			t.Errorf("%s: %+v", name, row)
		}
		for _, timing := range []*bench.Timing{row.OutOfPlace, row.InPlace} {
			if math.Abs(timing.AlgBW*timing.Micros-1200) > 1e-6 || math.Abs(timing.BusBW/timing.AlgBW-want.busFactor) > 1e-9 {
				t.Errorf("%s: %+v", name, timing)
			}
		}
	}
	if report := measure(t, nil, "barrier -n 3"); len(report.Rows) != 1 {
		t.Errorf("barrier has %d rows", len(report.Rows))
	}
}

func TestBenchEveryTypeAndOperator(t *testing.T) {
	if got := len(measure(t, nil, "all_reduce -n 3 -d all -o all -b 4k -e 4k").Rows); got != 6*5+6*6 {
		t.Errorf("got %d rows", got)
	}
}

func TestBenchBetweenTwoRanks(t *testing.T) {
	for name, bytes := range map[string]float64{"latency": 1 << 16, "osu_bw": 64 << 16, "bibw": 128 << 16} {
		report := measure(t, []string{"GOMPI_TRANSPORT=tcp"}, name+" -n 2 -b 1 -e 64KiB -f 16")
		if timing := report.Rows[4].OutOfPlace; math.Abs(timing.AlgBW*timing.Micros*1e3-bytes) > 1e-3 {
			t.Errorf("%s: %+v", name, timing)
		}
	}
	table := succeed(t, nil, strings.Fields("bench bw -n 2 -b 4k -e 4k --iters 1")...)
	contains(t, table, "Bandwidth (MB/s)")
	if got := rows(table); len(got) != 1 || got[0][0] != "4096" || got[0][2] != "0" {
		t.Errorf("wrong rows in:\n%s", table)
	}
}

func TestBenchAsOneRankOfAnotherLauncher(t *testing.T) {
	got := rows(succeed(t, nil, "run", "-n", "2", "--no-label", os.Args[0], "bench", "broadcast", "-e", "8", "-c", "0"))
	if len(got) != 1 || got[0][8] != "N/A" {
		t.Errorf("got %q", got)
	}
}

func TestBenchPlotsAndTraces(t *testing.T) {
	plot, traces := filepath.Join(t.TempDir(), "plot.svg"), t.TempDir()
	measure(t, []string{"GOMPI_TRACE=" + traces}, "all_reduce -n 2 -e 64 --plot "+plot)
	var svg struct {
		Lines []struct {
			Points string `xml:"points,attr"`
		} `xml:"polyline"`
	}
	text, _ := os.ReadFile(plot)
	if err := xml.Unmarshal(text, &svg); err != nil || len(svg.Lines) != 4 || strings.Count(svg.Lines[0].Points, ",") != 4 {
		t.Errorf("the plot has %+v, %v", svg, err)
	}
	files, _ := filepath.Glob(filepath.Join(traces, "*"))
	if len(files) != 1 {
		t.Fatalf("the traces are %v", files)
	}
	if text, _ = os.ReadFile(files[0]); !json.Valid(append(text, ']')) {
		t.Error("the trace is not JSON")
	}
	contains(t, string(text), "rank 0 of", "rank 1 of", "VCI 0", "all_reduce")
}
