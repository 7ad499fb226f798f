package reduce

import (
	"encoding/binary"

	"golang.org/x/sys/cpu"
)

func detectLevel() Level {
	const f16c = 1 << 29
	_, features := identify()
	switch x := &cpu.X86; {
	case !x.HasAVX2 || !x.HasFMA || features&f16c == 0:
		return plain
	case x.HasAVX512F && x.HasAVX512BW && x.HasAVX512DQ:
		return avx512
	default:
		return avx2
	}
}

// Each of these is used only on the processors where it has been measured to gain.
var (
	weaves = madeBy("GenuineIntel")
	// A string instruction fills lines that another core holds in half the time of vector stores. Go's
	// own copy has it on Intel only. On earlier Zens it crawls at some distances between the buffers.
	movesStrings = madeBy("AuthenticAMD") && family() >= zen5 && cpu.X86.HasERMS
)

const zen5 = 0x1a

func madeBy(vendor string) bool { return vendorPrefix() == binary.LittleEndian.Uint32([]byte(vendor)) }

func family() uint32 {
	signature, _ := identify()
	return signature>>8&0xf + signature>>20&0xff
}
