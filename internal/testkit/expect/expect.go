// Package expect has the checks that the tests of several packages share.
package expect

import (
	"errors"
	"strings"
	"testing"
	"time"
)

// Error ends the test unless err is of the class and says all of the phrases.
func Error(t testing.TB, err, class error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("got %v, want an error of class %q", err, class)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Fatalf("%q does not say %q", err, phrase)
		}
	}
}

// Within polls until holds is true, and ends the test if that takes longer than patience.
func Within(t testing.TB, patience time.Duration, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("not within %v: %s", patience, what)
		}
	}
}
