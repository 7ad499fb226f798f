package launch

import (
	"errors"
	"os"
	"testing"
	"time"
)

func TestAReadPastItsDeadlineLosesNothing(t *testing.T) {
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _, _ = r.Close(), w.Close() }()
	if err := r.SetReadDeadline(time.Now().Add(-time.Second)); err != nil {
		t.Fatal(err)
	}
	for _, written := range []string{"last words\n", ""} {
		if _, err := w.WriteString(written); err != nil {
			t.Fatal(err)
		}
		chunk := make([]byte, 100)
		if n, err := readEvenIfLate(r, chunk); string(chunk[:n]) != written || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got %q and %v after a write of %q", chunk[:n], err, written)
		}
	}
}
