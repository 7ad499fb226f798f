package launch

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/link/ofi/ofitest"
	"github.com/gompi/gompi/internal/testkit/testnet"
	"github.com/gompi/gompi/pg"
)

// survive repeats an all_to_all until rank 0's input ends, and shrinks after each loss. With
// LAUNCH_TEST_HOLD, it first waits for a line of input, and with LAUNCH_TEST_GROW it takes in a newcomer.
func survive(ctx context.Context, g *pg.Group) error {
	least, _ := strconv.Atoi(os.Getenv("LAUNCH_TEST_LEAST"))
	count, _ := strconv.Atoi(os.Getenv("LAUNCH_TEST_COUNT"))
	lines, ended := make(chan struct{}, 1), make(chan struct{})
	go func() {
		for input := bufio.NewScanner(os.Stdin); input.Scan(); {
			lines <- struct{}{}
		}
		close(ended)
	}()
	for said := false; ; time.Sleep(30 * time.Millisecond) {
		in, out := make([]int64, g.Size()*max(count, 1)), make([]int64, g.Size()*max(count, 1))
		select {
		case <-ended:
			for i := range in {
				in[i] = 1
			}
		default:
		}
		err := pg.AllToAll(ctx, g, out, in)
		if err == nil && !said {
			said = true
			fmt.Println("group", g.Ranks())
		}
		if err == nil && out[0] == 1 {
			fmt.Println("ended in", g.Ranks())
			return g.Close()
		} else if err == nil {
			continue
		} else if !errors.Is(err, pg.ErrPeerLost) {
			return err
		}
		if fmt.Println("lost:", err); os.Getenv("LAUNCH_TEST_HOLD") != "" {
			<-lines
		}
		shrunk, err := g.ShrinkAtLeast(ctx, max(least, 1))
		if _ = g.Close(); err != nil {
			return err
		}
		if g, said = shrunk, false; os.Getenv("LAUNCH_TEST_GROW") != "" {
			if g, err = shrunk.Grow(ctx, 1); errors.Join(err, shrunk.Close()) != nil {
				return err
			}
		}
	}
}

// survivors is a running job of survive.
type survivors struct {
	hosts []*testnet.Host
	ranks []*process
}

func addHosts(t *testing.T, count int) (hosts []*testnet.Host) {
	t.Parallel()
	network := testnet.New(t)
	for i := range count {
		hosts = append(hosts, network.AddHost(fmt.Sprint("host", i)))
	}
	return hosts
}

func startSurvivors(t *testing.T, hosts []*testnet.Host, ranksEach int, env ...string) survivors {
	var places []place
	for _, h := range hosts {
		places = append(places, slices.Repeat([]place{h}, ranksEach)...)
	}
	env = append([]string{"MASTER_ADDR=" + hosts[0].IPv4, port, secret, modeVariable + "=survive", "GOMPI_HEARTBEAT=2"}, env...)
	s := survivors{hosts, startJob(t, places, env...)}
	for _, rank := range s.ranks {
		rank.await("group ")
	}
	return s
}

func (s survivors) part(a, b int) {
	s.hosts[a].Ignore(s.hosts[b])
	s.hosts[b].Ignore(s.hosts[a])
}

// outage drops all that comes to a host for a time, and returns when that is over.
func (s survivors) outage(host int, seconds float64) {
	s.hosts[host].Run(fmt.Sprint("nft 'add table inet outage; add chain inet outage in { type filter hook input priority 0; policy drop; }'; sleep ", seconds, "; nft delete table inet outage"))
}

// wantGroup checks that these ranks go on together, and that every other fails with the phrases.
func (s survivors) wantGroup(members []int, phrases ...string) {
	s.ranks[0].t.Helper()
	for id, rank := range s.ranks {
		if !slices.Contains(members, id) {
			rank.wantFailure(phrases...)
		}
	}
	_ = s.ranks[members[0]].input.Close()
	for _, id := range members {
		s.ranks[id].await(fmt.Sprint("ended in ", members))
	}
}

func onEachTransport(t *testing.T, test func(t *testing.T, env []string)) {
	t.Parallel()
	t.Run("tcp", func(t *testing.T) { test(t, nil) })
	t.Run("encrypted", func(t *testing.T) { test(t, []string{"GOMPI_ENCRYPT=on"}) })
	t.Run("libfabric", func(t *testing.T) { test(t, append(ofitest.Real.Environ(t), "GOMPI_TRANSPORT=shm+ofi")) })
}

func TestACutBetweenTwoHostsCostsOneOfThem(t *testing.T) {
	onEachTransport(t, func(t *testing.T, env []string) {
		s := startSurvivors(t, addHosts(t, 3), 2, env...)
		s.part(0, 1)
		s.wantGroup([]int{0, 1, 4, 5}, "is left out of the shrunken group (rank 0, rank 1, rank 4, rank 5), because it was cut off from rank 0, rank 1")
	})
}

// The control channel and the first flow use the first interface, which goes on working.
func TestACutOfTheSecondInterfaceIsNoticed(t *testing.T) {
	hosts := addHosts(t, 2)
	each("ip link add fast0 link eth0 up type macvlan mode bridge; ip addr add 10.88.0.$N/24 dev fast0", hosts...)
	each("nft 'add table inet seen; add chain inet seen in { type filter hook input priority 0; }; add rule inet seen in ip daddr 10.88.0.1 meta length > 1000 counter'", hosts[0])
	s := startSurvivors(t, hosts, 1, "GOMPI_INTERFACE=eth0,fast0", "LAUNCH_TEST_COUNT=300000", "LAUNCH_TEST_HOLD=1")
	hosts[0].Run("timeout 60 sh -c 'while nft list table inet seen | grep -q \"packets 0 \"; do sleep 0.05; done'")
	for _, h := range hosts {
		h.Drop("ip daddr 10.88.0.0/24")
	}
	for _, rank := range s.ranks {
		rank.await("cut off from rank")
	}
}

// Ranks 0 and 3 of nine are not neighbours.
func TestACutOfADataLinkIsNoticed(t *testing.T) {
	s := startSurvivors(t, addHosts(t, 9), 1, "LAUNCH_TEST_COUNT=4096")
	s.part(0, 3)
	s.ranks[5].await("has been cut off from rank")
	s.wantGroup([]int{0, 1, 2, 4, 5, 6, 7, 8}, "rank 3 is left out", "cut off from rank 0")
}

func TestAHostThatWasUnpluggedTakesNoOtherWithIt(t *testing.T) {
	s := startSurvivors(t, addHosts(t, 4), 1, "LAUNCH_TEST_HOLD=1")
	s.hosts[3].Cut()
	for _, rank := range s.ranks {
		rank.await("lost:")
	}
	time.Sleep(500 * time.Millisecond)
	s.hosts[3].Heal()
	for _, rank := range s.ranks {
		_, _ = fmt.Fprintln(rank.input)
	}
	s.wantGroup([]int{0, 1, 2}, "rank 3 is left out")
}

func TestALeastSizeLeavesOneSideOfASplit(t *testing.T) {
	s := startSurvivors(t, addHosts(t, 3), 1, "LAUNCH_TEST_LEAST=2")
	s.hosts[0].Cut()
	s.wantGroup([]int{1, 2}, "the least size is 2, but the most ranks that all reach each other are 1")
}

// TCP tries again after 3.2 and 6.4 seconds, so the connections themselves stay silent for too long.
func TestAnOutageShorterThanTheHeartbeatIsSurvived(t *testing.T) {
	onEachTransport(t, func(t *testing.T, env []string) {
		s := startSurvivors(t, addHosts(t, 2), 1, append(env, "GOMPI_HEARTBEAT=6")...)
		s.outage(1, 4)
		s.wantGroup([]int{0, 1})
	})
}

// Rank 0 waits for rank 1 in a shrink. A listener's keep-alives would come after 3, 6 and 9 seconds, and give up after 12.
func TestAnOutageDuringAShrinkIsSurvived(t *testing.T) {
	s := startSurvivors(t, addHosts(t, 3), 1, "LAUNCH_TEST_HOLD=1", "GOMPI_HEARTBEAT=12")
	if err := syscall.Kill(s.ranks[2].pid, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	s.ranks[0].await("lost:")
	_, _ = fmt.Fprintln(s.ranks[0].input)
	time.Sleep(300 * time.Millisecond)
	s.outage(1, 9.3)
	time.Sleep(4 * time.Second)
	_, _ = fmt.Fprintln(s.ranks[1].input)
	_ = s.ranks[0].input.Close()
	s.ranks[0].await("ended in [0 1]")
}

// Only data comes in packets this large.
func TestADroppedConnectionIsNoticed(t *testing.T) {
	s := startSurvivors(t, addHosts(t, 2), 1, "LAUNCH_TEST_COUNT=4096", "LAUNCH_TEST_HOLD=1")
	for _, h := range s.hosts {
		h.Drop("meta length > 1000")
	}
	for _, rank := range s.ranks {
		rank.await("lost its connection to rank")
	}
}

func TestABusyLineIsNotAnOutage(t *testing.T) {
	hosts := addHosts(t, 3)
	for _, h := range hosts {
		h.Throttle("4mbit", "3s")
	}
	s := startSurvivors(t, hosts, 1, "LAUNCH_TEST_COUNT=100000")
	s.wantGroup([]int{0, 1, 2})
}

// Rank 0 cannot connect for its first shrink, and is stopped meanwhile for longer than the heartbeat.
func TestAStopWhileConnectingIsNotHeldAgainstThePeer(t *testing.T) {
	s := startSurvivors(t, addHosts(t, 3), 1, "LAUNCH_TEST_HOLD=1", "GOMPI_HEARTBEAT=3")
	signal := func(rank int, signal syscall.Signal) {
		if err := syscall.Kill(s.ranks[rank].pid, signal); err != nil {
			t.Fatal(err)
		}
	}
	signal(2, syscall.SIGKILL)
	s.ranks[0].await("lost:")
	s.hosts[1].Drop("tcp flags == syn")
	_, _ = fmt.Fprintln(s.ranks[0].input)
	time.Sleep(200 * time.Millisecond)
	signal(0, syscall.SIGSTOP)
	time.Sleep(3500 * time.Millisecond)
	s.hosts[1].Heal()
	signal(0, syscall.SIGCONT)
	_, _ = fmt.Fprintln(s.ranks[1].input)
	if s.ranks[0].await("group [0 1]"); strings.Contains(s.ranks[1].said(), "left out") {
		t.Error(s.ranks[1].said())
	}
}

func TestANewcomerFromAnotherHostReplacesRankZero(t *testing.T) {
	hosts := addHosts(t, 4)
	s := startSurvivors(t, hosts[:3], 1, "LAUNCH_TEST_GROW=1", "GOMPI_ENCRYPT=on")
	hosts[0].Cut()
	s.ranks[0] = start(t, hosts[3], []string{modeVariable + "=join", "MASTER_ADDR=" + hosts[2].IPv4, port, secret, "GOMPI_ENCRYPT=on"}, self(t))
	s.wantGroup([]int{0, 1, 2})
}
