package host

// pool recycles the executor's private tiles, so that a warm call allocates nothing.
type pool struct {
	free      [][]byte
	freeEarly []*earlyTile
}

// get gives size bytes. The tile that was returned last is the likeliest to be in the cache.
func (p *pool) get(size int) []byte {
	if last := len(p.free) - 1; last >= 0 {
		tile := p.free[last]
		if p.free = p.free[:last]; cap(tile) >= size {
			return tile[:size]
		}
	}
	return make([]byte, size)
}

// putAll takes tiles back, and gives the emptied list.
func (p *pool) putAll(tiles [][]byte) [][]byte {
	p.free = append(p.free, tiles...)
	return tiles[:0]
}

func (p *pool) early() *earlyTile {
	last := len(p.freeEarly) - 1
	if last < 0 {
		return new(earlyTile)
	}
	t := p.freeEarly[last]
	p.freeEarly = p.freeEarly[:last]
	return t
}

func (p *pool) putEarly(t *earlyTile) {
	p.free, p.freeEarly = append(p.free, t.payload), append(p.freeEarly, t)
}
