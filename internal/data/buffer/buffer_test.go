package buffer

import (
	"bytes"
	"testing"
	"unsafe"

	"pgregory.net/rapid"

	"github.com/gompi/gompi/internal/data/dtype"
)

func ofBytes(b []byte) Buffer { return Host(unsafe.Pointer(unsafe.SliceData(b)), len(b), dtype.Uint8) }

func TestJoinedBufferActsLikeItsPartsEndToEnd(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		memories := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 9), 2, 6).Draw(t, "parts")
		var parts []Buffer
		for _, memory := range memories {
			parts = append(parts, ofBytes(memory))
		}
		b, want := Join([]Buffer{Join(parts[:1]), Join(parts[1:])}), bytes.Join(memories, nil)
		from := rapid.IntRange(0, len(want)).Draw(t, "from")
		got := make([]byte, rapid.IntRange(0, len(want)-from).Draw(t, "length"))
		if b.CopyTo(got, from); b.Bytes() != len(want) || !bytes.Equal(got, want[from:][:len(got)]) {
			t.Fatalf("read %v at %d of %v", got, from, want)
		}
		for i := range got {
			got[i] = ^got[i]
		}
		b.CopyFrom(from, got)
		if copy(want[from:], got); !bytes.Equal(bytes.Join(memories, nil), want) {
			t.Fatalf("wrote %v, want %v", memories, want)
		}
	})
}

func TestDeviceBufferGivesAddressesButNoBytes(t *testing.T) {
	b := Join([]Buffer{Device(0x1000, 4, dtype.Int32), Device(0, 0, dtype.Int32), Device(0x9000, 2, dtype.Int32)})
	if !b.OnDevice() || b.Pieces() != 2 || b.Len() != 6 {
		t.Errorf("%d elements in %d pieces", b.Len(), b.Pieces())
	}
	for offset, want := range map[int][2]int{0: {0x1000, 10}, 12: {0x100c, 4}, 16: {0x9000, 8}} {
		if address, length := b.Address(offset, 10); [2]int{int(address), length} != want {
			t.Errorf("at %d: %d bytes at %#x", offset, length, address)
		}
	}
	defer func() {
		if recover() == nil {
			t.Error("View gave bytes of device memory")
		}
	}()
	b.View(0, 4)
}

func TestRetypeNeedsWholeElementsInEveryPiece(t *testing.T) {
	b := Join([]Buffer{ofBytes(make([]byte, 6)), ofBytes(make([]byte, 2))})
	if b.Retype(dtype.Int32) || b.Retype(0) || b.Type() != dtype.Uint8 {
		t.Errorf("became %v", b.Type())
	}
	if !b.Retype(dtype.Int16) || b.Len() != 4 {
		t.Errorf("has %d of %v", b.Len(), b.Type())
	}
}

func TestAnEmptyBufferIsPresentAndTheZeroValueIsNot(t *testing.T) {
	empty, none := ofBytes(nil), Buffer{}
	if !empty.Present() || none.Present() || empty.Pieces()+none.Pieces()+empty.Len()+none.Len() != 0 {
		t.Errorf("empty is %+v, and none is %+v", empty, none)
	}
}
