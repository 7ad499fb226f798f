package p2p

import (
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/planning/plan"
)

// write sends a peer what is due: replies first, since they let it go on, then starts, then data.
func (e *Engine) write(p *peer) {
	if e.peer(p.rank).link == nil {
		return
	}
	p.blocked = false
	for p.replies.Len() > 0 && e.transmit(p, p.replies.First(), nil, copying{}) {
		p.replies.Pop()
	}
	for p.unannounced.Len() > 0 && e.announce(p, p.unannounced.First()) {
		p.unannounced.Pop()
	}
	if p.finishing && p.unannounced.Len() == 0 {
		// It only spares the peer a wait, so a full link does not hold up Close.
		e.transmit(p, link.Header{Kind: frameFinish}, nil, copying{})
		p.finishing = false
	}
	for i := 0; i < p.streaming.Len(); {
		t := p.streaming.Items()[i]
		if t.onDevice && e.load(p, t) || !t.onDevice && e.stream(p, t) {
			p.streaming.Remove(i)
		} else if i++; !t.onDevice {
			break
		}
	}
	e.sendLoaded(p)
	e.finishFrame(p)
}

func (e *Engine) announce(p *peer, t *Transfer) bool {
	t.id = p.lastID + 1
	h := link.Header{Kind: frameStart, ID: t.id, Key: uint64(t.TypeDigest())<<32 | uint64(t.Tag), Total: uint64(t.total), Type: uint8(t.Type), VCI: uint8(t.VCI)}
	invited := t.total > eagerBytes && p.invitation.answers(t) && t.total <= p.invitation.bytes
	eager := invited || t.total <= eagerBytes && t.total+messageCost <= p.credit
	whole := eager && !invited && !t.onDevice && t.In.Pieces() <= 1 && t.total <= e.tileFor(p, t)
	var payload []byte
	var sent copying
	if eager {
		h.Kind = frameEager
	}
	if invited {
		h.Slot |= flagInvited
	}
	if t.Kind == plan.SyncSend {
		h.Slot |= flagSynchronous
	}
	if whole {
		payload, sent = t.In.View(0, t.total), copying{transfer: t, bytes: t.total}
	}
	if !e.transmit(p, h, payload, sent) {
		return false
	}
	if p.lastID++; p.invitation.answers(t) {
		p.invitation = invitation{}
	}
	if !eager || t.Kind == plan.SyncSend {
		p.waiting[t.id] = t
	}
	switch {
	case !eager:
		return true
	case !whole:
		p.streaming.Push(t)
	}
	if !invited {
		p.credit -= t.total + messageCost
	}
	return true
}

// tileFor cuts a message in shared memory finely enough for the two ranks' copies to overlap.
func (e *Engine) tileFor(p *peer, t *Transfer) int {
	if !p.local {
		return e.tile
	}
	return min(max(t.total/8&^4095, leastTile), e.tile)
}

// stream sends from host memory, and reports whether all has been taken.
func (e *Engine) stream(p *peer, t *Transfer) bool {
	for range visitFrames {
		if t.loaded == t.total {
			break
		}
		payload := t.In.View(t.loaded, min(e.tileFor(p, t), t.total-t.loaded))
		if !e.transmit(p, link.Header{Kind: frameData, ID: t.id, Total: uint64(t.total)}, payload, copying{transfer: t, bytes: len(payload)}) {
			return false
		}
		t.loaded += len(payload)
	}
	return t.loaded == t.total
}

// load copies from device memory into free chunks, and reports whether all has been posted.
func (e *Engine) load(p *peer, t *Transfer) bool {
	if !e.Device.Ready(t.Device) {
		return false
	}
	pool := &e.Device.Outgoing
	if t.shared {
		pool = &e.Device.Shared
	}
	for t.loaded < t.total {
		chunk, ok := pool.Take()
		if !ok {
			return false
		}
		bytes := min(pool.ChunkBytes, t.total-t.loaded)
		p.loads.Push(copying{t, bytes, pool, chunk, e.Device.Load(t.Device, pool, chunk, &t.In, t.loaded, bytes)})
		t.loaded += bytes
		e.moved = true
	}
	return true
}

// sendLoaded sends the chunks that have been filled.
func (e *Engine) sendLoaded(p *peer) {
	for frames := 0; p.loads.Len() > 0 && frames < 4*visitFrames && e.Device.Copied(p.loads.First().mark); frames++ {
		load := p.loads.First()
		h := link.Header{Kind: frameShared, ID: load.transfer.id, Total: uint64(load.bytes), Slot: load.chunk}
		var payload []byte
		if load.transfer.shared {
			load.pool = nil // The chunk stays taken until the peer gives it back.
		} else {
			h.Kind, h.Total, payload = frameData, uint64(load.transfer.total), load.pool.Bytes(load.chunk)[:load.bytes]
		}
		if !e.transmit(p, h, payload, load) {
			return
		}
		if p.loads.Pop(); h.Kind == frameShared {
			p.lent++
		}
	}
}

// transmit hands a frame to the link. sent is what the frame does for a transfer, if anything.
func (e *Engine) transmit(p *peer, h link.Header, payload []byte, sent copying) bool {
	if p.blocked || !e.finishFrame(p) {
		return false
	}
	p.frame, p.partial = frame{h, payload, sent}, &p.frame
	if !e.finishFrame(p) && p.local {
		// Shared memory takes all of a frame or none, so a more urgent one may go first next time.
		p.frame, p.partial, p.blocked = frame{}, nil, true
		return false
	}
	e.moved = true
	return true
}

// finishFrame goes on with a frame that the link has taken in part, and reports whether none is left.
func (e *Engine) finishFrame(p *peer) bool {
	f := p.partial
	if f == nil {
		return true
	}
	if !p.link.Send(&f.header, f.payload) {
		return false
	}
	sent := f.sent
	p.frame, p.partial, e.moved = frame{}, nil, true
	if sent.pool != nil {
		sent.pool.Return(sent.chunk)
	}
	if t := sent.transfer; t != nil {
		if t.moved += sent.bytes; t.moved == t.total {
			e.finishSend(t)
		}
	}
	return true
}

// finishSend is called when all of a send's data has gone, and for a synchronous one also when it has
// been received. Either may come first, since a link can deliver a frame before it lets go of it.
func (e *Engine) finishSend(t *Transfer) {
	if t.Kind == plan.SyncSend && !t.halfDone {
		t.halfDone = true
	} else {
		e.finish(t, nil)
	}
}
