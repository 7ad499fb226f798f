package forksafe

import (
	"crypto/rand"
	"encoding/binary"
)

// Process tells this process from all others, also across PID namespaces. Package math/rand would
// not: its seed is the same in all processes that were forked from one before they loaded gompi.
var Process = func() uint64 {
	var random [8]byte
	_, _ = rand.Read(random[:]) // It never fails.
	return binary.LittleEndian.Uint64(random[:])
}()
