package launch

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/testkit/testnet"
)

const (
	secret = "GOMPI_SECRET=known to the job"
	port   = "MASTER_PORT=29500"
)

func threeHosts(t *testing.T) (a, b, c *testnet.Host) {
	t.Parallel()
	network := testnet.New(t)
	return network.AddHost("alpha"), network.AddHost("beta"), network.AddHost("gamma")
}

func each(script string, hosts ...*testnet.Host) {
	for i, h := range hosts {
		h.Run(strings.ReplaceAll(script, "$N", fmt.Sprint(i+1)))
	}
}

// startWithTicket is startJob as PyTorch does it: rank 0 makes a ticket, and no rank has a secret.
func startWithTicket(t *testing.T, places []place, env ...string) []*process {
	ranks := []*process{startRank(t, places[0], 0, len(places), append(env, "LAUNCH_TEST_TICKET=new")...)}
	env = append(env, "LAUNCH_TEST_TICKET="+ranks[0].await("ticket "))
	for rank := 1; rank < len(places); rank++ {
		ranks = append(ranks, startRank(t, places[rank], rank, len(places), env...))
	}
	return ranks
}

func TestAwkwardNetworks(t *testing.T) {
	for name, prepare := range map[string]func(t *testing.T, a, b, c *testnet.Host) (env []string){
		"host names map to nothing": func(_ *testing.T, a, _, _ *testnet.Host) []string {
			return []string{"MASTER_ADDR=" + a.IPv4}
		},
		"rank 0's name maps to 127.0.1.1": func(_ *testing.T, a, b, c *testnet.Host) []string {
			a.SetHosts("127.0.1.1 alpha")
			b.SetHosts("127.0.1.1 beta\n" + a.IPv4 + " alpha")
			c.SetHosts("127.0.1.1 gamma\n" + a.IPv4 + " alpha")
			return []string{"MASTER_ADDR=alpha"}
		},
		"only others know rank 0's name": func(_ *testing.T, a, b, c *testnet.Host) []string {
			b.SetHosts(a.IPv4 + " alpha")
			c.SetHosts(a.IPv4 + " alpha")
			return []string{"MASTER_ADDR=alpha"}
		},
		"all hosts have one name": func(_ *testing.T, a, b, c *testnet.Host) []string {
			for _, h := range []*testnet.Host{a, b, c} {
				h.Run("hostname node")
				h.SetHosts(a.IPv4 + " node")
			}
			return []string{"MASTER_ADDR=node"}
		},
		"bridges with one address": func(_ *testing.T, a, b, c *testnet.Host) []string {
			each("ip link add docker0 index 90 up type bridge; ip addr add 172.17.0.1/16 dev docker0; "+
				"ip link add lxc0 up type bridge; ip addr add 172.18.0.$N/16 dev lxc0", a, b, c)
			return []string{"MASTER_ADDR=" + a.IPv4}
		},
		"proxy variables": func(_ *testing.T, a, _, _ *testnet.Host) []string {
			env := []string{"MASTER_ADDR=" + a.IPv4}
			for _, name := range []string{"http_proxy", "https_proxy", "HTTPS_PROXY", "grpc_proxy", "ALL_PROXY"} {
				env = append(env, name+"=http://127.0.0.1:3128")
			}
			return env
		},
		"IPv6 only": func(t *testing.T, a, b, c *testnet.Host) []string {
			if a.IPv6 == "" {
				t.Skip("the kernel has no IPv6")
			}
			each("ip -4 addr flush dev eth0", a, b, c)
			return []string{"MASTER_ADDR=" + a.IPv6}
		},
		"only the named interface carries data": func(_ *testing.T, a, b, c *testnet.Host) []string {
			each("ip link add fast0 link eth0 up type macvlan mode bridge; ip addr add 10.88.0.$N/24 dev fast0", a, b, c)
			for _, h := range []*testnet.Host{a, b, c} {
				h.Drop("ip daddr 10.77.0.0/24 tcp sport > 29500 tcp dport > 29500")
			}
			return []string{"MASTER_ADDR=" + a.IPv4, "GOMPI_INTERFACE=fast0"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			a, b, c := threeHosts(t)
			env, places := prepare(t, a, b, c), []place{a, b, a, c, b}
			wantFinished(t, 5, startJob(t, places, append(env, port, secret)...)...)
			wantFinished(t, 5, startWithTicket(t, places, env...)...)
		})
	}
}

func TestTicketFindsItsWayWithoutAnAddress(t *testing.T) {
	a, b, _ := threeHosts(t)
	// The first addresses that rank 0 offers lead back to the dialler, or nowhere.
	b.Run("ip addr add 172.17.0.1/32 dev lo")
	a.Run("ip addr flush dev eth0; ip addr add 172.17.0.1/32 dev eth0; ip addr add 10.77.0.8/24 dev eth0; ip addr add 10.77.0.9/24 dev eth0")
	a.Drop("ip daddr 10.77.0.8 tcp flags & (syn|ack) == syn")
	wantFinished(t, 2, startWithTicket(t, []place{a, b})...)
}

func TestOneHostNeedsNoNetwork(t *testing.T) {
	a, _, _ := threeHosts(t)
	a.Run("ip link del eth0; ip link set lo down")
	wantFinished(t, 2, startJob(t, []place{a, a}, "MASTER_ADDR=alpha", port)...)
}

func TestMasterPortHeldByAnotherProgram(t *testing.T) {
	a, b, _ := threeHosts(t)
	start(t, a, []string{modeVariable + "=mute", port}, self(t)).await("running")
	start(t, a, []string{modeVariable + "=web", "MASTER_PORT=29501"}, self(t)).await("running")
	wantFinished(t, 2, startJob(t, []place{a, b}, "MASTER_ADDR="+a.IPv4, port, secret)...)
}

func TestSeveralHostsNeedASecret(t *testing.T) {
	a, b, _ := threeHosts(t)
	for _, hint := range []string{"LOCAL_WORLD_SIZE=1", "GOMPI_TIMEOUT=1"} {
		for _, rank := range startJob(t, []place{a, b}, "MASTER_ADDR="+a.IPv4, port, hint) {
			rank.wantFailure("set GOMPI_SECRET")
		}
	}
}

func TestLoopbackAddressOnRankZero(t *testing.T) {
	a, b, _ := threeHosts(t)
	launched := []string{port, "LOCAL_WORLD_SIZE=1", "MASTER_ADDR=localhost"}
	wantFinished(t, 2, startRank(t, a, 0, 2, append(launched, secret)...), startRank(t, b, 1, 2, append(launched, secret, "MASTER_ADDR="+a.IPv4)...))
	wantFinished(t, 2, startWithTicket(t, []place{a, b}, launched...)...)

	// Here no launcher says that there are other hosts.
	env := []string{port, secret, "GOMPI_TIMEOUT=1", "MASTER_ADDR=localhost"}
	first, second, third := startRank(t, a, 0, 3, env...), startRank(t, b, 1, 3, env...), startRank(t, b, 2, 3, append(env, "MASTER_ADDR="+a.IPv4)...)
	first.wantFailure("since MASTER_ADDR is localhost")
	second.wantFailure("started on this host")
	third.wantFailure("not a loopback one")
}

func TestFailureListsWhatWasTried(t *testing.T) {
	a, b, _ := threeHosts(t)
	b.SetHosts(a.IPv4 + " alpha\n10.77.0.3 alpha")
	startRank(t, b, 1, 2, "MASTER_ADDR=alpha", port, secret, "GOMPI_TIMEOUT=3").
		wantFailure("rank 0 never arrived", a.IPv4+":29500: connect: connection refused", "10.77.0.3:29500")
}

func TestAFirewallIsNotTakenForADeath(t *testing.T) {
	a, b, _ := threeHosts(t)
	for _, h := range []*testnet.Host{a, b} {
		h.Reject("tcp dport > 29500 tcp flags == syn")
	}
	for _, rank := range startJob(t, []place{a, b}, "MASTER_ADDR="+a.IPv4, port, secret) {
		rank.wantFailure("a firewall", "connection refused")
	}
}

func TestStaleTicketFromAnotherHost(t *testing.T) {
	a, b, _ := threeHosts(t)
	maker := startRank(t, a, 0, 2, "LAUNCH_TEST_TICKET=new", "GOMPI_TIMEOUT=0.1")
	ticket := maker.await("ticket ")
	maker.wantFailure()
	startRank(t, b, 1, 2, "LAUNCH_TEST_TICKET="+ticket).wantFailure("stale ticket: true", "connection refused")

	for mode, phrase := range map[string]string{"web": "something else listens there", "mute": "no greeting"} {
		squatter := start(t, a, []string{modeVariable + "=" + mode, "MASTER_PORT=" + strings.Split(ticket, ",")[3]}, self(t))
		squatter.await("running")
		startRank(t, b, 1, 2, "LAUNCH_TEST_TICKET="+ticket).wantFailure("stale ticket: true", phrase)
		_ = squatter.input.Close()
		<-squatter.ended
	}
}

func TestPartitionIsReportedWithinTheHeartbeat(t *testing.T) {
	const heartbeat, slack = 3 * time.Second, 3 * time.Second
	for _, mode := range []string{"busy", "idle"} {
		t.Run(mode, func(t *testing.T) {
			a, b, _ := threeHosts(t)
			ranks := startJob(t, []place{a, b}, "MASTER_ADDR="+a.IPv4, port, secret, modeVariable+"="+mode, "GOMPI_HEARTBEAT="+heartbeat.String())
			ranks[0].await("running")
			ranks[1].await("running")
			if mode == "idle" {
				time.Sleep(300 * time.Millisecond) // until rank 0's data is acknowledged
			}
			b.Cut()
			cut := time.Now()
			ranks[0].wantFailure("rank 1")
			ranks[1].await("rank 0")
			if took := time.Since(cut); took > heartbeat+slack {
				t.Errorf("took %v:\n%s%s", took, ranks[0].said(), ranks[1].said())
			}
		})
	}
}

func TestPartitionDuringInit(t *testing.T) {
	a, b, _ := threeHosts(t)
	env := []string{"MASTER_ADDR=" + a.IPv4, port, secret, "GOMPI_HEARTBEAT=2", "GOMPI_LOG=debug"}
	first, second := startRank(t, a, 0, 3, env...), startRank(t, b, 1, 3, env...)
	first.await("rank=1")
	b.Cut()
	first.wantFailure("rank 1 (pid", "on beta) was lost")
	second.wantFailure("rank 0 was lost")
}
