package launch

import "testing"

// Among so many ports that the kernel draws at random, two would almost surely be the same.
func TestJobsNeverShareAPort(t *testing.T) {
	taken := map[int]bool{}
	for range 500 {
		port, reservation, err := reservePort()
		if err != nil || taken[port] {
			t.Fatalf("after %d ports came %d, %v", len(taken), port, err)
		}
		taken[port] = true
		t.Cleanup(func() { _ = reservation.Close() })
	}
}
