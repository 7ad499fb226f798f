package backend

import (
	"testing"
	"time"
)

func TestOnlyFrequentLongYieldsMakeACrowd(t *testing.T) {
	for yields, want := range map[string]bool{
		"LL":                       false,
		"LLL":                      true,
		"L.L.L.L":                  true,
		"L....L....L....L....L":    false,
		"LL..........LL..........": false,
	} {
		var c crowd
		for _, yield := range yields {
			c.noteYield(yield == 'L', time.Second)
		}
		if got := c.present(time.Second); got != want {
			t.Errorf("after %s a crowd is present: %v", yields, got)
		}
	}
}

func TestACrowdPassesAndOneLongYieldBringsItBack(t *testing.T) {
	var c crowd
	for range 100 {
		c.noteYield(true, 0)
	}
	if c.present(crowdedFor) {
		t.Error("the crowd has not passed")
	}
	if c.noteYield(true, crowdedFor); !c.present(crowdedFor) {
		t.Error("the crowd is not back")
	}
}
