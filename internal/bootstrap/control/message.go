package control

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"slices"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/membership"
	"github.com/gompi/gompi/internal/observe/record"
)

// maxMessage bounds a message, which is a 32-bit length and that much JSON. A length of 0
// is a ping, which is skipped.
const maxMessage = 4 << 20

// Message is what neighbours tell each other. One field is set.
type Message struct {
	// Progress is the sender's latest call on some VCIs.
	Progress []Progress `json:"progress,omitempty"`
	// Failure ends the group. Each rank passes on the first that it hears of.
	Failure *Failure `json:"failure,omitempty"`
	// Closing is the sender's record as it begins to close: it will make no more calls.
	Closing *record.Rank `json:"closing,omitempty"`
	// Closed is the last message of an orderly close.
	Closed bool `json:"closed,omitempty"`
	// Follow and Round pass between ranks that agree on who is left, over channels of their own.
	Follow *membership.Request `json:"follow,omitempty"`
	Round  *membership.Message `json:"round,omitempty"`
}

// Progress is the hash of all calls on a VCI up to Seq.
type Progress struct {
	VCI  int    `json:"vci"`
	Seq  uint64 `json:"seq"`
	Hash uint64 `json:"hash,string"`
}

// Failure is an error on its way to another rank. Class indexes fault.Classes.
type Failure struct {
	Class int    `json:"class"`
	Text  string `json:"text"`
	// Lost lists the ranks that are known to be dead, or whose channels were reset.
	Lost []int `json:"lost,omitempty"`
}

// NewFailure describes err for another rank.
func NewFailure(err error) *Failure {
	return &Failure{Class: slices.Index(fault.Classes, fault.Class(err)), Text: fault.Text(err)}
}

// Err is the error that f describes.
func (f *Failure) Err() error {
	class := fault.ErrSystem
	if f.Class >= 0 && f.Class < len(fault.Classes) {
		class = fault.Classes[f.Class]
	}
	return fault.New(class, "%s", f.Text)
}

func encode(value any) []byte {
	body, err := json.Marshal(value)
	if err != nil {
		panic(err) // only plain data is ever sent
	}
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(body))), body...)
}

func decode(from io.Reader, value any) error {
	var size uint32
	for size == 0 {
		if err := binary.Read(from, binary.LittleEndian, &size); err != nil {
			return err
		}
	}
	if size > maxMessage {
		return fmt.Errorf("a message of %d bytes is beyond the limit of %d", size, maxMessage)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(from, body); err != nil {
		return err
	}
	return json.Unmarshal(body, value)
}
