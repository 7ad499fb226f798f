package linktest

import (
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/linkset"
	"github.com/gompi/gompi/internal/link/shm"
)

// Job is the links of one lane of a group whose ranks all live in the test.
type Job struct {
	// Hosts gives each rank's host.
	Hosts []int
	// Network links the hosts.
	Network link.Network
	// Conns makes the two ends of a connection. If it is nil, they are plain TCP on loopback.
	Conns func(t *testing.T) [2]net.Conn
	// SlotBytes, if it is not zero, makes the slots of shared memory smaller.
	SlotBytes int
}

// Connect links every pair of ranks, and gives each rank's links. They are closed with the test.
func (j Job) Connect(t *testing.T) []*linkset.Set {
	sets := j.shareMemory(t)
	for rank, set := range sets {
		if !slices.ContainsFunc(j.Hosts, func(host int) bool { return host != j.Hosts[rank] }) {
			break
		}
		var err error
		set.Transport, err = j.Network.Open(link.Options{
			Rank: rank, Size: len(sets), Heartbeat: 10 * time.Second,
			Dial: func(peer, flow int) { j.connect(t, sets, rank, peer, flow) },
		})
		must(t, err)
		set.Transport = &testTransport{Transport: set.Transport}
		t.Cleanup(func() { must(t, set.Close()) })
		for peer := range rank {
			if j.Hosts[peer] != j.Hosts[rank] {
				j.connect(t, sets, rank, peer, 0)
			}
		}
	}
	return sets
}

func (j Job) shareMemory(t *testing.T) []*linkset.Set {
	sets := make([]*linkset.Set, len(j.Hosts))
	for _, host := range slices.Compact(slices.Sorted(slices.Values(j.Hosts))) {
		localIndex, ranks := slices.Repeat([]int{-1}, len(sets)), []int{}
		for rank := range sets {
			if j.Hosts[rank] == host {
				localIndex[rank], ranks = len(ranks), append(ranks, rank)
			}
		}
		g := shm.NewGeometry(len(ranks), len(sets), 1)
		if j.SlotBytes > 0 {
			g.SlotBytes = j.SlotBytes
		}
		segments := make([]*shm.Segment, len(ranks))
		for i := range segments {
			segment, fd, err := shm.Create(&g)
			must(t, err)
			_ = unix.Close(fd)
			segments[i] = segment
			t.Cleanup(segment.Close)
		}
		for i, rank := range ranks {
			var err error
			sets[rank] = linkset.New(rank, localIndex, func(int) {})
			sets[rank].Shared, err = shm.OpenLane(&g, segments, i, 0)
			must(t, err)
		}
	}
	return sets
}

// connect makes one flow between two ranks, unless the other has asked for it first.
func (j Job) connect(t *testing.T, sets []*linkset.Set, a, b, flow int) {
	ranks := [2]int{a, b}
	if !sets[min(a, b)].Transport.(*testTransport).claim(max(a, b), flow) {
		return
	}
	conns := Loopback
	if j.Conns != nil {
		conns = j.Conns
	} else if j.Network.Name == fakeName { // It has no use for them, and a large job would take thousands.
		conns = func(*testing.T) (none [2]net.Conn) { return none }
	}
	var both sync.WaitGroup
	for i, conn := range conns(t) {
		set, peer := sets[ranks[i]], ranks[1-i]
		both.Go(func() {
			l, err := set.Transport.Connect(t.Context(), peer, flow, conn)
			if err != nil {
				t.Error(err)
			} else if flow == 0 {
				set.Connected(peer, l, time.Second)
			}
		})
	}
	both.Wait()
}

// testTransport lets a test close a transport early, and remembers which flows have been made.
type testTransport struct {
	link.Transport
	closed bool
	flows  sync.Map
}

func (c *testTransport) claim(peer, flow int) bool {
	_, taken := c.flows.LoadOrStore([2]int{peer, flow}, true)
	return !taken
}

func (c *testTransport) Close() error {
	if c.closed {
		return nil
	}
	c.closed = true
	return c.Transport.Close()
}

// Loopback gives the two ends of a TCP connection. Their addresses differ, as those of two hosts do.
func Loopback(t *testing.T) (conns [2]net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.2:0")
	must(t, err)
	defer func() { _ = listener.Close() }()
	conns[0], err = net.Dial("tcp", listener.Addr().String())
	must(t, err)
	conns[1], err = listener.Accept()
	must(t, err)
	return conns
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
