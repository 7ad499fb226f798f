//go:build cgo

// These tests cover what libfabric does to a program that takes no care. The strict provider also
// checks, in every test, the memory descriptors, the symbol versions and the size of the universe.

package ofi_test

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/linktest"
	"github.com/gompi/gompi/internal/link/ofi"
	"github.com/gompi/gompi/internal/link/ofi/ofitest"
)

var nowhere *int

func TestSignalHandlersStayTheProgramsOwn(t *testing.T) {
	onEachProvider(t, func(t *testing.T) {
		caught := make(chan os.Signal, 1)
		signal.Notify(caught, syscall.SIGINT, syscall.SIGTERM)
		connect(t, 2)
		for _, sent := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
			must(t, syscall.Kill(os.Getpid(), sent))
			if got := <-caught; got != sent {
				t.Errorf("caught %v for %v", got, sent)
			}
		}
		defer func() {
			if recover() == nil {
				t.Error("a nil pointer caused no panic")
			}
		}()
		*nowhere = 1
	})
}

func TestASmallTileDoesNotOvertakeALargeOne(t *testing.T) {
	onEachProvider(t, func(t *testing.T) {
		sets, sizes := connect(t, 2), []int{link.MaxTile, 8, 8, 100 << 10, 0}
		for first := 0; first < 8*len(sizes); first += len(sizes) {
			for i, size := range sizes {
				send(t, sets, 0, 1, first+i, size)
			}
			for i, size := range sizes {
				receive(t, sets, 0, 1, first+i, size)
			}
		}
	})
}

// The peer's endpoint stays open and silent here, so the fabric itself gives no sign at all.
func TestAPeerThatIsGoneIsAnError(t *testing.T) {
	onEachProvider(t, func(t *testing.T) {
		var conns [2]net.Conn
		sets := linktest.Job{Hosts: []int{0, 1}, Network: ofi.Network, Conns: func(t *testing.T) [2]net.Conn {
			conns = linktest.Loopback(t)
			return conns
		}}.Connect(t)
		send(t, sets[:1], 0, 1, 0, link.MaxTile)
		must(t, conns[0].(*net.TCPConn).CloseWrite()) // This is rank 1's end.
		until(t, sets[:1], "the error", func() bool { return sets[0].Err(1) != nil })
		if !sets[0].Flushed() || !sets[0].Delivered() {
			t.Error("the rank still waits for its tile to arrive")
		}
	})
}

func TestCloseInTheMiddleOfATile(t *testing.T) {
	onEachProvider(t, func(t *testing.T) {
		for polls := range 4 {
			sets := connect(t, 2)
			for tile := range 4 {
				send(t, sets[:1], 0, 1, tile, link.MaxTile)
			}
			for range polls {
				sets[1].Poll()
				sets[0].Poll()
			}
			sets[1].Poll()
			must(t, sets[1].Close())
			must(t, sets[0].Close())
		}
	})
}

// codeOfLibc gives the C library's executable pages, as they are in memory.
func codeOfLibc(t *testing.T) (code []byte) {
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	memory, err := os.Open("/proc/self/mem")
	must(t, err)
	defer func() { _ = memory.Close() }()
	for _, line := range regexp.MustCompile(`(?m)^\S+ r.xp .*/libc[.-].*$`).FindAllString(string(maps), -1) {
		var start, end int64
		_, err := fmt.Sscanf(line, "%x-%x", &start, &end)
		must(t, err)
		pages := make([]byte, end-start)
		_, err = memory.ReadAt(pages, start)
		must(t, err)
		code = append(code, pages...)
	}
	if len(code) == 0 {
		t.Fatal("the C library is not mapped")
	}
	return code
}

func TestTheCLibraryIsNotPatched(t *testing.T) {
	onEachProvider(t, func(t *testing.T) {
		before := codeOfLibc(t)
		sets := connect(t, 2)
		send(t, sets, 0, 1, 0, link.MaxTile)
		receive(t, sets, 0, 1, 0, link.MaxTile)
		if !bytes.Equal(before, codeOfLibc(t)) {
			t.Error("the code of the C library has changed")
		}
		if value, set := os.LookupEnv("FI_MR_CACHE_MONITOR"); set {
			t.Errorf("child processes would inherit FI_MR_CACHE_MONITOR=%s", value)
		}
	})
}

func TestForkedChildrenGetNoRegisteredMemory(t *testing.T) {
	inProcess(t, ofitest.Strict.Environ(t), func(t *testing.T) {
		_, endpoint, _ := ofi.EndpointOf(connect(t, 2)[0].Remote(1))
		maps, err := os.ReadFile("/proc/self/smaps")
		must(t, err)
		at := strings.TrimPrefix(fmt.Sprintf("%p", endpoint.Memory), "0x")
		for _, m := range regexp.MustCompile(`(?ms)^([0-9a-f]+)-([0-9a-f]+) .*?^VmFlags:(.*?)$`).FindAllStringSubmatch(string(maps), -1) {
			if len(m[1]) == len(at) && m[1] <= at && at < m[2] && strings.Contains(m[3], " dc") {
				return
			}
		}
		t.Error("the buffers are not marked MADV_DONTFORK")
	})
}

// The last message has the right tag, and shows that nothing else was wrong with the others.
func TestOnlyPeersThatKnowTheCookieAreHeard(t *testing.T) {
	onEachProvider(t, func(t *testing.T) {
		sets := connect(t, 2)
		device, target, cookie := ofi.EndpointOf(sets[1].Remote(0))
		if _, _, other := ofi.EndpointOf(sets[0].Remote(1)); other == cookie {
			t.Fatalf("both endpoints have the cookie %#x", cookie)
		}
		for i, tag := range []uint64{0, cookie ^ 2, cookie ^ 1<<47, cookie} {
			stranger, err := device.Open(2, 1, 4096) // A provider may read nothing more from one whose message found no receive.
			must(t, err)
			t.Cleanup(func() { must(t, stranger.Close()) })
			to, err := stranger.Insert(target.Name)
			must(t, err)
			message := ofi.FirstTile(stranger.Memory, 0, link.Header{ID: uint32(i)})
			until(t, sets, "the send", func() bool { stranger.Poll(); return stranger.Send(0, message, to, tag) == nil })
			until(t, sets, "its completion", func() bool { return len(stranger.Poll()) > 0 })
		}
		receive(t, sets, 0, 1, 3, 0)
	})
}
