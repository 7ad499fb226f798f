package control

import (
	"bytes"
	"encoding/binary"
	"net"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/observe/record"
)

// FuzzDecode checks that any bytes give an error, or a message that can be passed on unchanged.
func FuzzDecode(f *testing.F) {
	f.Add(encode(Message{Progress: []Progress{{VCI: 1, Seq: 2, Hash: 1<<64 - 1}}}))
	f.Add(encode(Message{Failure: &Failure{Class: 3, Text: "rank 1 died", Lost: []int{1}}}))
	f.Add(encode(Message{Closing: &record.Rank{VCIs: []record.VCI{{Last: []record.Call{{Seq: 1, Text: "barrier"}}}}}}))
	f.Add(encode(Message{Closed: true})[:9])
	f.Add([]byte("\xff\xff\xff\xff{}"))
	f.Fuzz(func(t *testing.T, input []byte) {
		var first, second Message
		from := bytes.NewReader(input)
		if decode(from, &first) != nil {
			return
		}
		if used := len(input) - from.Len(); used != 4+int(binary.LittleEndian.Uint32(input)) {
			t.Fatalf("read %d bytes", used)
		}
		if err := decode(bytes.NewReader(encode(first)), &second); err != nil || !bytes.Equal(encode(first), encode(second)) {
			t.Fatalf("%+v became %+v: %v", first, second, err)
		}
	})
}

func TestOversizedMessageIsRefusedUnread(t *testing.T) {
	err := decode(bytes.NewReader(binary.LittleEndian.AppendUint32(nil, maxMessage+1)), new(Message))
	if err == nil || !strings.Contains(err.Error(), "beyond the limit") {
		t.Errorf("got %v", err)
	}
}

func TestNewsReachesEveryonePastTwoDeadRanks(t *testing.T) {
	for size := 3; size <= 40; size++ {
		hosts, neighbours := make([]int, size), make([][]int, size)
		for rank := range hosts {
			hosts[rank] = rank
		}
		for rank := range hosts {
			neighbours[rank] = Neighbours(hosts, rank)
		}
		for dead := 2; dead < size; dead++ {
			reached := []int{1}
			for i := 0; i < len(reached); i++ {
				for _, peer := range neighbours[reached[i]] {
					if peer == reached[i] || !slices.Contains(neighbours[peer], reached[i]) {
						t.Fatalf("of %d, rank %d has the neighbour %d, which has %v", size, reached[i], peer, neighbours[peer])
					}
					if peer != 0 && peer != dead && !slices.Contains(reached, peer) {
						reached = append(reached, peer)
					}
				}
			}
			if len(reached) != size-2 {
				t.Fatalf("of %d, without ranks 0 and %d, only %v hear", size, dead, reached)
			}
		}
	}
}

func channelPair(t *testing.T) (channels [2]*Channel) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		t.Fatal(err)
	}
	for i, end := range ends {
		file := os.NewFile(uintptr(end), "socket")
		conn, err := net.FileConn(file)
		if _ = file.Close(); err != nil {
			t.Fatal(err)
		}
		channels[i] = NewChannel(conn)
	}
	return channels
}

func TestSendNeverWaitsAndKeepsOrder(t *testing.T) {
	pair := channelPair(t)
	pair[0].Start(func(*Message) {}, func(error) {})
	const sent = 100
	for i := range sent {
		pair[0].Send(&Message{Failure: &Failure{Class: i, Text: strings.Repeat("x", 50_000)}})
		pair[0].send(make([]byte, 4), false)
	}
	if pair[0].Send(&Message{Progress: []Progress{{}}}) {
		t.Error("progress is queued for a neighbour that does not read")
	}
	heard, ended := 0, make(chan struct{})
	pair[1].Start(func(m *Message) {
		if m.Failure.Class == heard {
			heard++
		}
	}, func(error) { close(ended) })
	pair[0].Flush(time.Now().Add(time.Minute))
	_ = pair[0].Close()
	<-ended
	if _ = pair[1].Close(); heard != sent {
		t.Errorf("heard %d of %d in order", heard, sent)
	}
}
