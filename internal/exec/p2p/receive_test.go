package p2p

import (
	"syscall"
	"testing"

	"github.com/gompi/gompi/internal/exec/device/sendrecv"
	"github.com/gompi/gompi/internal/link"
)

// failedLink has a frame at its head, and has failed to send.
type failedLink struct {
	link.Link
	head link.Header
}

func (l *failedLink) Head() *link.Header { return &l.head }
func (l *failedLink) Err() error         { return syscall.EPIPE }

func TestAFrameOfADepartedRankWaitsForAFreeChunk(t *testing.T) {
	e := newJob(t, 0, 1).engines[0]
	e.Device = new(sendrecv.Transfers) // It has no free chunk.
	p := e.peer(1)
	p.link = &failedLink{head: link.Header{Kind: frameData, ID: 1, Size: 8}}
	p.incoming[1], p.cleared = &message{id: 1, total: 8, receive: &Transfer{onDevice: true}}, 1
	e.Depart(1)
	if e.read(p); e.err != nil {
		t.Errorf("a message that has all arrived fails: %v", e.err)
	}
}
