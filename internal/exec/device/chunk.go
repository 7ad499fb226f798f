package device

import "github.com/gompi/gompi/internal/data/buffer"

// Pool is chunks of one size that the copier can reach. Chunks are known by their index.
type Pool struct {
	ChunkBytes int
	mem        []byte // nil on the device
	address    uintptr
	free       []uint8
}

func newPool(mem []byte, address uintptr, count, chunkBytes int) Pool {
	p := Pool{ChunkBytes: chunkBytes, mem: mem, address: address}
	for chunk := range uint8(count) {
		p.free = append(p.free, chunk)
	}
	return p
}

// Take gives a free chunk, if there is one.
func (p *Pool) Take() (chunk uint8, ok bool) {
	if len(p.free) == 0 {
		return 0, false
	}
	chunk, p.free = p.free[len(p.free)-1], p.free[:len(p.free)-1]
	return chunk, true
}

// Return undoes Take.
func (p *Pool) Return(chunk uint8) { p.free = append(p.free, chunk) }

// Bytes is the memory of a pinned chunk.
func (p *Pool) Bytes(chunk uint8) []byte { return p.mem[int(chunk)*p.ChunkBytes:][:p.ChunkBytes] }

func (p *Pool) at(chunk uint8) uintptr { return p.address + uintptr(int(chunk)*p.ChunkBytes) }

// Mark is a point in the copier's commands.
type Mark uint32

// Load posts a copy of bytes of a device buffer into a chunk.
func (c *Courier) Load(p *Pool, chunk uint8, from *buffer.Buffer, offset, bytes int) Mark {
	return Mark(c.copier.transfer(from, offset, bytes, p.at(chunk), false))
}

// Store posts a copy of a chunk of Incoming into a device buffer.
func (c *Courier) Store(chunk uint8, to *buffer.Buffer, offset, bytes int) Mark {
	return Mark(c.copier.transfer(to, offset, bytes, c.Incoming.at(chunk), true))
}

// Maps reports whether Fetch can read a peer's Shared chunks.
func (c *Courier) Maps(peer int) bool { return c.mapped[peer].Load() != 0 }

// Fetch posts a copy of one of a peer's Shared chunks into a device buffer.
func (c *Courier) Fetch(peer int, chunk uint8, to *buffer.Buffer, offset, bytes int) Mark {
	address := c.mapped[peer].Load() + stagingAt + uintptr(int(chunk)*c.Shared.ChunkBytes)
	return Mark(c.copier.transfer(to, offset, bytes, address, true))
}

// Copied reports whether the copies up to a mark have been made.
func (c *Courier) Copied(m Mark) bool { return c.copier.executed(uint32(m)) }
