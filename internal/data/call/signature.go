package call

import (
	"fmt"
	"math"
	"math/bits"
	"strings"

	"github.com/gompi/gompi/internal/data/dtype"
	"github.com/gompi/gompi/internal/planning/plan"
)

// Signature is the part of a collective that every rank must give alike.
type Signature struct {
	Kind   plan.Kind
	Op     dtype.Op
	Type   dtype.Type
	Uneven bool
	Root   int
	// Count is the elements of the whole, over all blocks. An uneven all_to_all has none.
	Count int
	Scale float64
	// TypeName is what Uint8 elements stand for, if the caller said.
	TypeName string

	hash   uint64
	ranks  int
	digest uint64 // It covers all the counts of an uneven call.
	counts [4]int // The first few counts are kept for messages.
}

func (s *Signature) noteCounts(counts []int) {
	s.Uneven, s.ranks = true, len(counts)
	copy(s.counts[:], counts)
	for _, count := range counts {
		s.digest = mix(s.digest, uint64(count))
	}
}

// Extend gives the hash of a sequence of calls that ends in s, from that of the calls before.
func (s *Signature) Extend(chain uint64) uint64 { return mix(chain, s.hash) }

func (s *Signature) seal() {
	word := uint64(s.Kind) | uint64(s.Op)<<8 | uint64(s.Type)<<16 | uint64(s.Root)<<32
	if s.Uneven {
		word |= 1 << 24
	}
	s.hash = mix(mix(mix(0, word), uint64(s.Count)), s.digest^math.Float64bits(s.Scale))
	if s.TypeName != "" {
		s.hash = mix(s.hash, uint64(s.TypeDigest()))
	}
}

// TypeDigest is a short form of TypeName, and 0 only if there is none.
func (s *Signature) TypeDigest() uint32 {
	if s.TypeName == "" {
		return 0
	}
	var digest uint64
	for i := range len(s.TypeName) {
		digest = mix(digest, uint64(s.TypeName[i]))
	}
	return uint32(digest) | 1
}

func (s *Signature) elements() string {
	const longest = 200 // The name of a record type lists all its fields, and can be very long.
	if s.TypeName == "" {
		return s.Type.String()
	} else if len(s.TypeName) > longest {
		return fmt.Sprintf("bytes of %.*s… (digest %08x)", longest, s.TypeName, s.TypeDigest())
	}
	return "bytes of " + s.TypeName
}

func mix(state, word uint64) uint64 {
	high, low := bits.Mul64(state^word^0xa0761d6478bd642f, 0x9e3779b97f4a7c15)
	return high ^ low
}

// String puts the call in words, such as "all_reduce of 1024 float32 with SUM".
func (s *Signature) String() string {
	var text strings.Builder
	text.WriteString(s.Kind.String())
	switch {
	case s.Kind == plan.Barrier || s.Kind.Probes():
	case s.Kind == plan.AllToAll && s.Uneven:
		fmt.Fprintf(&text, " of %s with splits", s.elements())
	default:
		fmt.Fprintf(&text, " of %d %s", s.Count, s.elements())
		if s.Kind.Collective() && !s.Kind.WholeBuffer() {
			text.WriteString(" in all")
		}
	}
	if s.ranks > len(s.counts) {
		fmt.Fprintf(&text, ", in blocks of %v and %d more (digest %08x),", s.counts, s.ranks-len(s.counts), uint32(s.digest))
	} else if s.ranks > 0 {
		fmt.Fprintf(&text, ", in blocks of %v,", s.counts[:s.ranks])
	}
	if s.Kind.Reduces() {
		fmt.Fprintf(&text, " with %v", s.Op)
	}
	if s.Op == dtype.PremulSum {
		fmt.Fprintf(&text, " by %v", s.Scale)
	}
	if s.Kind.Rooted() {
		fmt.Fprintf(&text, " at root %d", s.Root)
	}
	return strings.TrimSuffix(text.String(), ",")
}
