package launch

import (
	"context"
	"fmt"
	"os"
	"strconv"
	"strings"
	"testing"

	"github.com/gompi/gompi/pg"
)

const largeCount, largeCalls = 1<<20 + 5, 3

// sumLarge makes all-reduces that are large enough to be striped, and says what this host sent.
func sumLarge(ctx context.Context, g *pg.Group) error {
	xs := make([]float32, largeCount)
	for range largeCalls {
		for i := range xs {
			xs[i] = float32(i%1021 + g.Rank())
		}
		if err := pg.AllReduce(ctx, g, xs, pg.Sum); err != nil {
			return err
		}
		for i, n := 0, g.Size(); i < len(xs); i++ {
			if want := float32(i%1021*n + n*(n-1)/2); xs[i] != want {
				return fmt.Errorf("element %d is %v, want %v", i, xs[i], want)
			}
		}
	}
	if err := pg.Barrier(ctx, g); err != nil {
		return err
	}
	counters, err := os.ReadFile("/proc/self/net/dev")
	_, row, _ := strings.Cut(string(counters), "eth0:")
	fmt.Println("the host sent", strings.Fields(row)[8])
	return err
}

func TestEachHostSendsALargeBufferOnceOverSeveralFlows(t *testing.T) {
	for _, encrypt := range []string{"off", "on"} {
		t.Run("encryption "+encrypt, func(t *testing.T) {
			a, b, _ := threeHosts(t)
			ranks := startJob(t, []place{a, a, b, b, b}, "MASTER_ADDR="+a.IPv4, port, secret, modeVariable+"=large", "GOMPI_LOG=info", "GOMPI_ENCRYPT="+encrypt)
			for _, p := range ranks[1:3] {
				sent, err := strconv.Atoi(p.await("the host sent "))
				if ratio := float64(sent) / (4 * largeCount * largeCalls); err != nil || ratio < 1 || ratio > 1.1 {
					t.Errorf("a host sent %.2f times the buffer: %v", ratio, err)
				}
			}
			wantFinished(t, len(ranks), ranks...)
			if said := ranks[0].said(); !strings.Contains(said, "flow=3") {
				t.Errorf("rank 0 opened no more flows:\n%s", said)
			}
		})
	}
}
