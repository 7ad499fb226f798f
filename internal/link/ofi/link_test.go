//go:build cgo

package ofi_test

import (
	"bytes"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/linkset"
	"github.com/gompi/gompi/internal/link/linktest"
	"github.com/gompi/gompi/internal/link/ofi"
	"github.com/gompi/gompi/internal/link/ofi/ofitest"
	"github.com/gompi/gompi/internal/testkit/testjob"
)

// inProcess runs body in a process of its own, since a process loads libfabric only once.
func inProcess(t *testing.T, env []string, body func(t *testing.T)) {
	testjob.Job{Ranks: 1, Env: env}.Launch(t, func(t *testing.T, _ int) { body(t) })
}

func onEachProvider(t *testing.T, body func(t *testing.T)) {
	for _, p := range ofitest.Providers {
		t.Run(p.Name, func(t *testing.T) { inProcess(t, p.Environ(t), body) })
	}
}

func connect(t *testing.T, ranks int) []*linkset.Set {
	job := linktest.Job{Network: ofi.Network}
	for rank := range ranks {
		job.Hosts = append(job.Hosts, rank)
	}
	return job.Connect(t)
}

// until polls the ranks until done.
func until(t *testing.T, sets []*linkset.Set, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(2 * time.Minute); !done(); {
		for _, set := range sets {
			set.Poll()
		}
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}

func payload(rank, tile, size int) []byte {
	return bytes.Repeat([]byte{byte(rank), byte(tile), byte(tile >> 8), 1, 2, 3, 4}, size/7+1)[:size]
}

func send(t *testing.T, sets []*linkset.Set, from, to, tile, size int) {
	t.Helper()
	data := payload(from, tile, size)
	until(t, sets, "room", func() bool { return sets[from].Link(to).Send(&link.Header{ID: uint32(tile)}, data) })
}

func receive(t *testing.T, sets []*linkset.Set, from, to, tile, size int) {
	t.Helper()
	l := sets[to].Link(from)
	until(t, sets, "a tile", func() bool { return l.Head() != nil })
	if body, _ := l.Body(); l.Head().ID != uint32(tile) || !bytes.Equal(body, payload(from, tile, size)) {
		t.Fatalf("in place of tile %d of rank %d came %+v, or another payload", tile, from, *l.Head())
	}
	l.Release()
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestLink(t *testing.T) {
	onEachProvider(t, func(t *testing.T) { linktest.Run(t, linktest.Job{Hosts: []int{0, 1}, Network: ofi.Network}) })
}

// The tiles that wait are far more than the registered buffers, and are read in another order than they came in.
func TestManyPeersShareBoundedMemory(t *testing.T) {
	inProcess(t, ofitest.Strict.Environ(t), func(t *testing.T) {
		const ranks, size = 13, 200 << 10
		sets, sent, total := connect(t, ranks), [ranks]int{}, 0
		for rank := 1; rank < ranks; rank++ {
			for ; sets[rank].Link(0).Send(&link.Header{ID: uint32(sent[rank])}, payload(rank, sent[rank], size)); total += size {
				sent[rank]++
				until(t, sets[:1], "the flush", func() bool { sets[rank].Poll(); return sets[rank].Flushed() })
			}
		}
		// The first peers were given their windows while they had few to share with.
		if total < ofi.AllWindows || total > 5*ofi.AllWindows/2 {
			t.Fatalf("the peers could send %d bytes ahead", total)
		}
		for rank := ranks - 1; rank > 0; rank-- {
			for tile := range sent[rank] {
				receive(t, sets, rank, 0, tile, size)
			}
		}
	})
}

func TestAJobOnLoopbackListensNowhereElse(t *testing.T) {
	if ofitest.RealName() != "tcp" {
		t.Skip("only the tcp provider has a device on loopback")
	}
	inProcess(t, ofitest.Real.Environ(t), func(t *testing.T) {
		for rank, set := range connect(t, 2) {
			if device, _, _ := ofi.EndpointOf(set.Remote(1 - rank)); !device.IP.IsLoopback() {
				t.Errorf("rank %d listens on %v", rank, device.IP)
			}
		}
	})
}

func TestTilesAreDeliveredToALaneThatNobodyDrives(t *testing.T) {
	onEachProvider(t, func(t *testing.T) {
		sets := connect(t, 2)
		for tile := range 3 {
			send(t, sets[:1], 0, 1, tile, link.MaxTile)
		}
		until(t, sets[:1], "delivery", sets[0].Delivered)
		must(t, sets[0].Close())
		for tile := range 3 {
			receive(t, sets[:2], 0, 1, tile, link.MaxTile)
		}
	})
}

// An outage can begin just before the first keep-alive, so only the time from that to the last counts.
func TestKeepAlivesOutlastAnOutageOfAHeartbeat(t *testing.T) {
	inProcess(t, ofitest.Strict.Environ(t), func(t *testing.T) {
		conns := linktest.Loopback(t)
		linktest.Job{Network: ofi.Network, Hosts: []int{0, 1}, Conns: func(*testing.T) [2]net.Conn { return conns }}.Connect(t)
		var interval, count int
		raw, err := conns[0].(*net.TCPConn).SyscallConn()
		if err == nil {
			err = raw.Control(func(fd uintptr) {
				interval, _ = unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPINTVL)
				count, _ = unix.GetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_KEEPCNT)
			})
		}
		if seconds := interval * (count - 1); err != nil || seconds < 10 {
			t.Errorf("the link outlasts an outage of %d s, with a heartbeat of 10 s: %v", seconds, err)
		}
	})
}
