package launch

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"testing"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/bootstrap/route"
)

const flows = 4

// dialFlows opens several flows to the next rank, prints the ends of each, and waits for its input to end.
func dialFlows(ctx context.Context) error {
	cfg, err := config.Load(config.Overrides{})
	if err != nil {
		return err
	}
	node, err := mesh.Join(ctx, cfg)
	if err != nil {
		return err
	}
	node.Serve(mesh.GroupID{}, func(_ int, p mesh.Purpose, conn net.Conn) {
		_, _ = fmt.Fprint(conn, p.Flow)
		_ = conn.Close()
	})
	fmt.Println("serving")
	_, _ = os.Stdin.Read(make([]byte, 1))
	for flow := range uint8(flows) {
		conn, err := node.Dial(ctx, (cfg.Rank+1)%cfg.Size, mesh.GroupID{}, mesh.Purpose{Flow: flow})
		if err != nil {
			return err
		}
		echo, _ := io.ReadAll(conn)
		local, remote := route.Ends(conn)
		fmt.Printf("flow %s goes from %v to %v\n", echo, local, remote)
		_ = conn.Close()
	}
	_, err = io.Copy(io.Discard, os.Stdin)
	return err
}

func TestFlowsAreSpreadOverTheInterfaces(t *testing.T) {
	a, b, c := threeHosts(t)
	// The second and third interfaces share a network, so the route alone would not tell them apart.
	for i, prefix := range []string{"10.88.0.1", "10.89.0.1", "10.89.0.2"} {
		each(fmt.Sprintf("ip link add fast%d link eth0 up type macvlan mode bridge; ip addr add %s$N/24 dev fast%[1]d", i, prefix), a, b, c)
	}
	var ranks []*process
	for rank, at := range []place{a, b, c} {
		interfaces := []string{"fast0,fast1,fast2", " FAST0, fast1, fast2", "fast0,fast1"}[rank]
		ranks = append(ranks, startRank(t, at, rank, 3, "MASTER_ADDR="+a.IPv4, port, secret, modeVariable+"=flows", "GOMPI_INTERFACE="+interfaces))
	}
	for _, p := range ranks {
		p.await("serving")
	}
	for rank, prefixes := range [][flows]string{
		{"10.88.0.1", "10.89.0.1", "10.89.0.2", "10.88.0.1"},
		{"10.88.0.1", "10.89.0.1", "10.88.0.1", "10.89.0.1"},
		{"10.88.0.1", "10.89.0.1", "10.88.0.1", "10.89.0.1"},
	} {
		_, _ = io.WriteString(ranks[rank].input, "\n")
		for flow, prefix := range prefixes {
			want := fmt.Sprintf("%s%d to %[1]s%[3]d", prefix, rank+1, (rank+1)%3+1)
			if got := ranks[rank].await(fmt.Sprintf("flow %d goes from ", flow)); got != want {
				t.Errorf("rank %d's flow %d goes from %s, want %s", rank, flow, got, want)
			}
		}
	}
}
