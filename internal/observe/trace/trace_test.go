package trace

import (
	"encoding/json"
	"errors"
	"math"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
)

type event struct {
	Ph, Name string
	Pid, Tid int
	Ts, Dur  float64
	Args     struct {
		Name, Algorithm string
		Seq, Bytes      int
		Earlier         float64 `json:"began_earlier_us"`
	}
}

func onlyFile(t *testing.T, dir string) []byte {
	t.Helper()
	names, _ := filepath.Glob(filepath.Join(dir, "*"))
	if len(names) != 1 {
		t.Fatalf("want one file, got %v", names)
	}
	text, err := os.ReadFile(names[0])
	if err != nil {
		t.Fatal(err)
	}
	return text
}

// parse gives the spans under their "process: thread" labels.
func parse(t *testing.T, text []byte) map[string][]event {
	t.Helper()
	var all []event
	if err := json.Unmarshal([]byte(string(text)+"]"), &all); err != nil {
		t.Fatal(err)
	}
	labels, rows := map[int]string{}, map[string][]event{}
	for _, e := range all {
		if e.Ph == "M" {
			labels[e.Tid] = e.Args.Name
		} else {
			row := labels[e.Pid] + ": " + labels[e.Tid]
			rows[row] = append(rows[row], e)
		}
	}
	return rows
}

func open(t *testing.T, dir string, rank int) *Writer {
	w, err := Open(dir, "../job", "g", rank)
	if err != nil {
		t.Error(err)
	}
	t.Cleanup(func() { _ = w.Close() })
	return w
}

func TestRanksShareOneFileWithoutClosing(t *testing.T) {
	const spans = 3000 // more than the buffer holds
	dir, now := filepath.Join(t.TempDir(), "new"), time.Now()
	var ranks sync.WaitGroup
	for rank := range 3 {
		ranks.Go(func() {
			w := open(t, dir, rank)
			for i := range spans {
				start := now.Add(time.Duration(i) * time.Millisecond)
				w.Span("VCI 0", `a "b"\`, start, start.Add(1005), uint64(i), rank+i, "ring")
				if w.events.size() >= bufferLimit {
					t.Error("the buffer outgrew its limit")
				}
			}
			w.Flush()
		})
	}
	ranks.Wait()
	text := onlyFile(t, dir)
	rows := parse(t, text)
	row := rows["rank 2 of group g: VCI 0"]
	if len(rows) != 3 || len(row) != spans {
		t.Fatalf("got %d rows, and %d spans on rank 2", len(rows), len(row))
	}
	for i, e := range row {
		if e.Name != `a "b"\` || e.Dur != 1.005 || e.Args.Seq != i || e.Args.Bytes != 2+i || e.Args.Algorithm != "ring" {
			t.Fatalf("span %d is %+v", i, e)
		}
	}
	for cut := 4096; cut < 64<<10; cut += 4096 {
		parse(t, append(text[:cut:cut], text[len(text)-block:]...)) // a killed write, then another rank's
	}
}

func TestOverlappingSpansGetLanes(t *testing.T) {
	dir, now := t.TempDir(), time.Now()
	w := open(t, dir, 0)
	for i := range 3 * maxLanes {
		start := now.Add(time.Duration(i) * time.Microsecond)
		w.Span("send/recv", "send", start, start.Add(time.Millisecond), 0, 0, "")
	}
	if err := w.Close(); err != nil {
		t.Fatal(err)
	}
	w.Span("send/recv", "late", now, now, 0, 0, "")
	w.Flush()
	rows := parse(t, onlyFile(t, dir))
	if len(rows) != maxLanes {
		t.Fatalf("got %d lanes", len(rows))
	}
	for label, row := range rows {
		for i, e := range row {
			if len(row) != 3 || math.Abs(e.Dur+e.Args.Earlier-1000) > 0.01 || i > 0 && e.Ts < row[i-1].Ts+row[i-1].Dur-0.01 {
				t.Fatalf("%s has %+v", label, row)
			}
		}
	}
}

func TestFailuresAreReported(t *testing.T) {
	if _, err := Open(filepath.Join(os.DevNull, "dir"), "job", "g", 0); !errors.Is(err, fault.ErrSystem) {
		t.Errorf("a bad directory gave %v", err)
	}
	w := open(t, t.TempDir(), 0)
	readOnly, _ := os.Open(w.file.Name())
	_ = w.file.Close()
	w.file = readOnly
	w.Span("VCI 0", "barrier", time.Now(), time.Now(), 1, 0, "")
	if err := w.Close(); !errors.Is(err, fault.ErrSystem) {
		t.Errorf("a failed write gave %v", err)
	}
}

func TestSpanAllocatesNothingOnceWarm(t *testing.T) {
	w, now := open(t, t.TempDir(), 0), time.Now()
	// Each run fills the buffer. The count is of the whole process, so it takes many to round the runtime's own away.
	if n := testing.AllocsPerRun(30, func() {
		for range 2500 {
			w.Span("VCI 0", "barrier", now, now, 1, 0, "direct")
		}
	}); n != 0 {
		t.Errorf("%v allocations", n)
	}
}
