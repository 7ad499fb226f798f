package bench

import (
	"fmt"
	"io"
	"strconv"
)

// Report is a benchmark's results.
type Report struct {
	Test string `json:"test"`
	// Ranks says where each rank ran.
	Ranks  []string `json:"ranks"`
	Iters  int      `json:"iters"`
	Warmup int      `json:"warmup_iters"`
	Rows   []Row    `json:"rows"`
	// Wrong counts the wrong elements of all rows.
	Wrong int `json:"wrong"`
	// Paths counts this rank's collectives by the path that they took.
	Paths map[string]uint64 `json:"paths,omitempty"`

	pattern *pattern // nil for a collective
	table   io.Writer
}

// Row is the result at one size. Size is the larger buffer in bytes, Count a block in elements.
type Row struct {
	Size       int     `json:"size"`
	Count      int     `json:"count"`
	Type       string  `json:"type"`
	Op         string  `json:"redop"`
	Root       int     `json:"root"`
	OutOfPlace *Timing `json:"out_of_place"`
	InPlace    *Timing `json:"in_place,omitempty"` // nil between two ranks
}

// Timing is one measurement. Bandwidths are in GB/s, of 10^9 bytes.
type Timing struct {
	Micros float64 `json:"time_us"`
	AlgBW  float64 `json:"algbw"`
	BusBW  float64 `json:"busbw"`
	Wrong  *int    `json:"wrong"` // nil if not checked
}

func (t *Timing) setBandwidth(bytes int, busFactor float64) {
	if t.Micros > 0 {
		t.AlgBW = float64(bytes) / t.Micros / 1e3
		t.BusBW = t.AlgBW * busFactor
	}
}

func (t *Timing) wrong() string {
	if t.Wrong == nil {
		return "N/A"
	}
	return strconv.Itoa(*t.Wrong)
}

func (t *Timing) columns() string {
	return fmt.Sprintf("%9.2f %7s %7s %6s", t.Micros, bandwidth(t.AlgBW), bandwidth(t.BusBW), t.wrong())
}

// bandwidth has two decimals, or four where those would hide the figure.
func bandwidth(x float64) string {
	if x < 1 {
		return strconv.FormatFloat(x, 'f', 4, 64)
	}
	return strconv.FormatFloat(x, 'f', 2, 64)
}

func (r *Report) printf(format string, args ...any) {
	_, _ = fmt.Fprintf(r.table, format+"\n", args...)
}

func newReport(o *Options, places []string, table io.Writer) *Report {
	r := &Report{Ranks: places, Iters: o.Iters, Warmup: o.Warmup, table: table}
	if c, ok := findCollective(o.Test); ok {
		r.Test = c.name
	} else if p, ok := findPattern(o.Test); ok {
		r.Test, r.pattern = p.name, &p
	}
	step, validation := fmt.Sprintf("%d(factor)", o.Factor), 0
	if o.Step > 0 {
		step = fmt.Sprintf("%d(bytes)", o.Step)
	}
	if o.Check {
		validation = 1
	}
	r.printf("# gompi bench %s", r.Test)
	r.printf("# nRanks %d minBytes %d maxBytes %d step: %s warmup iters: %d iters: %d validation: %d",
		len(places), o.Min, o.Max, step, o.Warmup, o.Iters, validation)
	r.printf("#\n# Using devices")
	for rank, place := range places {
		r.printf("#  Rank %2d %s", rank, place)
	}
	r.printf("#")
	switch {
	case r.pattern == nil:
		const half = "  %9s %7s %7s %6s"
		r.printf("# %46s  %32s  %32s", "", "out-of-place        ", "in-place          ")
		names, units := fmt.Sprintf(half, "time", "algbw", "busbw", "#wrong"), fmt.Sprintf(half, "(us)", "(GB/s)", "(GB/s)", "")
		r.printf("# %10s %12s %9s %7s %4s%s%s", "size", "count", "type", "redop", "root", names, names)
		r.printf("# %10s %12s %22s%s%s", "(B)", "(elements)", "", units, units)
	case r.pattern.directions == 0:
		r.printf("# %s Test\n# %-10s %18s %10s", r.pattern.title, "Size", "Latency (us)", "#wrong")
	default:
		r.printf("# %s Test\n# %-10s %18s %10s", r.pattern.title, "Size", "Bandwidth (MB/s)", "#wrong")
	}
	return r
}

func (r *Report) add(row Row) {
	r.Rows = append(r.Rows, row)
	for _, t := range []*Timing{row.OutOfPlace, row.InPlace} {
		if t != nil && t.Wrong != nil {
			r.Wrong += *t.Wrong
		}
	}
	switch t := row.OutOfPlace; {
	case r.pattern == nil:
		r.printf("%12d %12d %9s %7s %4d  %s  %s", row.Size, row.Count, row.Type, row.Op, row.Root, t.columns(), row.InPlace.columns())
	case r.pattern.directions == 0:
		r.printf("%-12d %18.2f %10s", row.Size, t.Micros, t.wrong())
	default:
		r.printf("%-12d %18.2f %10s", row.Size, t.AlgBW*1e3, t.wrong())
	}
}

func (r *Report) finish() {
	if r.pattern != nil {
		return
	}
	verdict, sum := "OK", 0.0
	if r.Wrong > 0 {
		verdict = "FAILED"
	}
	for _, row := range r.Rows {
		sum += row.OutOfPlace.BusBW + row.InPlace.BusBW
	}
	r.printf("# Out of bounds values : %d %s", r.Wrong, verdict)
	r.printf("# Avg bus bandwidth    : %.6g\n#", sum/float64(2*len(r.Rows)))
}
