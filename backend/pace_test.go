package backend

import (
	"testing"
	"time"
)

func TestOnlyFrequentLongYieldsMakeContention(t *testing.T) {
	for yields, want := range map[string]bool{
		"LL":                       false,
		"LLL":                      true,
		"L.L.L.L":                  true,
		"L....L....L....L....L":    false,
		"LL..........LL..........": false,
	} {
		var c contention
		for _, yield := range yields {
			c.noteYield(yield == 'L', time.Second)
		}
		if got := c.present(time.Second); got != want {
			t.Errorf("after %s contention is present: %v", yields, got)
		}
	}
}

func TestBackoffsLengthenUpToALimit(t *testing.T) {
	var c contention
	for _, milliseconds := range []time.Duration{0, 0, 2, 4, 8, 16, 32, 64, 128, 128} {
		c.noteYield(true, 0)
		if got := time.Duration(c.until.Load()); got != milliseconds*time.Millisecond {
			t.Fatalf("the backoff is %v, want %d ms", got, milliseconds)
		}
	}
}
