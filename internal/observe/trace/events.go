package trace

import (
	"fmt"
	"strconv"
	"time"
)

// block is the unit of every write. The kernel may cut a killed process's write short at a page
// boundary, so events are padded never to straddle a block, and the cut falls between two.
const block = 512

// events is JSON text on its way to the file. Every event begins with its comma, so that adding
// a closing bracket makes the file strict JSON.
type events struct {
	blocks []byte
	event  []byte // Each event is encoded here.
}

type span struct {
	name, algorithm string
	seq             uint64
	bytes, pid, tid int
	start, length   time.Duration
	hidden          time.Duration // This much is cut from the start, since no row was free.
}

func opening() []byte {
	return pad([]byte(`[{"ph":"M","name":"process_name","pid":0,"tid":0,"args":{"name":"gompi"}}`))
}

// name labels a process or a thread.
func (e *events) name(kind string, pid, tid int, label string) {
	b := fmt.Appendf(e.event[:0], ",\n"+`{"ph":"M","name":%q,"pid":%d,"tid":%d,"args":{"name":`, kind, pid, tid)
	e.add(append(appendString(b, label), "}}"...))
}

func (e *events) span(s *span) {
	b := appendString(append(e.event[:0], ",\n"+`{"ph":"X","name":`...), s.name)
	b = strconv.AppendInt(append(b, `,"pid":`...), int64(s.pid), 10)
	b = strconv.AppendInt(append(b, `,"tid":`...), int64(s.tid), 10)
	b = appendMicros(append(b, `,"ts":`...), s.start)
	b = appendMicros(append(b, `,"dur":`...), s.length)
	b = strconv.AppendUint(append(b, `,"args":{"seq":`...), s.seq, 10)
	b = strconv.AppendInt(append(b, `,"bytes":`...), int64(s.bytes), 10)
	if s.algorithm != "" {
		b = appendString(append(b, `,"algorithm":`...), s.algorithm)
	}
	if s.hidden > 0 {
		b = appendMicros(append(b, `,"began_earlier_us":`...), s.hidden)
	}
	e.add(append(b, "}}"...))
}

func (e *events) add(event []byte) {
	if len(e.blocks)%block+len(event) > block {
		e.blocks = pad(e.blocks)
	}
	e.blocks, e.event = append(e.blocks, event...), event
}

func (e *events) size() int { return len(e.blocks) }

// take empties e. The result is valid until the next event.
func (e *events) take() []byte {
	blocks := pad(e.blocks)
	e.blocks = blocks[:0]
	return blocks
}

func pad(b []byte) []byte {
	for len(b)%block != 0 {
		b = append(b, ' ')
	}
	return b
}

func appendMicros(b []byte, d time.Duration) []byte {
	b, nanos := strconv.AppendInt(b, d.Microseconds(), 10), int(d%time.Microsecond)
	return append(b, '.', byte('0'+nanos/100), byte('0'+nanos/10%10), byte('0'+nanos%10))
}

func appendString(b []byte, s string) []byte {
	b = append(b, '"')
	for i := range len(s) {
		switch c := s[i]; {
		case c == '"' || c == '\\':
			b = append(b, '\\', c)
		case c < ' ':
			b = append(b, ' ')
		default:
			b = append(b, c)
		}
	}
	return append(b, '"')
}
