package tcp

import "github.com/gompi/gompi/internal/link"

// readAhead lets one system call fetch a header and a small payload.
const readAhead = 16 << 10

// receiver is the receiving half of a Link.
type receiver struct {
	// ahead[start:end] holds bytes of flow 0 that nobody has taken yet.
	ahead      []byte
	start, end int

	header  link.Header
	stripes int // How many flows carry the current tile, or 0 until its header has arrived.
	begun   int // How many of them have been given their share of it to read.
	// body is the payload in the link's own memory, if Body asked for it there.
	body    []byte
	hasBody bool
	storage []byte
	err     error
}

// awaits reports whether the current tile needs more bytes from a flow. Until its header has
// arrived it may need any.
func (r *receiver) awaits(flow int, f *flowState) bool {
	return r.stripes == 0 || flow < r.stripes && (flow >= r.begun || f.unread > 0)
}

// Head implements link.Link.
func (l *Link) Head() *link.Header {
	r := &l.in
	if r.stripes > 0 {
		return &r.header
	}
	if r.end-r.start < headerBytes && r.err == nil {
		r.start, r.end = 0, copy(r.ahead, r.ahead[r.start:r.end])
		var n int
		n, r.err = l.flows[0].Load().read(r.ahead[r.end:])
		r.end += n
	}
	if r.end-r.start < headerBytes {
		return nil
	}
	stripes, err := parseHeader(&r.header, (*[headerBytes]byte)(r.ahead[r.start:]))
	if err != nil {
		r.err = err
		return nil
	}
	r.start, r.stripes = r.start+headerBytes, stripes
	return &r.header
}

// Body implements link.Link.
func (l *Link) Body() ([]byte, bool) {
	r := &l.in
	if size := int(r.header.Size); !r.hasBody {
		if r.hasBody = true; r.stripes == 1 && r.end-r.start >= size {
			r.body, r.start, r.begun = r.ahead[r.start:][:size], r.start+size, 1
			return r.body, true
		}
		if len(r.storage) < size {
			r.storage = make([]byte, size)
		}
		r.body = r.storage[:size]
	}
	return r.body, l.fill(r.body)
}

// ReadInto implements link.Link.
func (l *Link) ReadInto(dst []byte) bool {
	if !l.in.hasBody {
		return l.fill(dst)
	}
	body, ok := l.Body()
	if ok {
		copy(dst, body)
	}
	return ok
}

// fill reads what has arrived of the current payload into dst, and reports whether that was all.
func (l *Link) fill(dst []byte) bool {
	r, done := &l.in, true
	for i := range r.stripes {
		f, part := l.flows[i].Load(), stripe(dst, i, r.stripes)
		if f == nil { // The sender's end of this flow was connected first.
			return false
		}
		if i == r.begun {
			r.begun, f.unread = i+1, len(part)
			if i == 0 {
				taken := copy(part, r.ahead[r.start:r.end])
				r.start, f.unread = r.start+taken, len(part)-taken
			}
		}
		if f.unread > 0 && r.err == nil {
			var n int
			n, r.err = f.read(last(part, f.unread))
			f.unread -= n
		}
		done = done && f.unread == 0
	}
	return done
}

// Release implements link.Link.
func (l *Link) Release() { l.in.stripes, l.in.begun, l.in.hasBody = 0, 0, false }
