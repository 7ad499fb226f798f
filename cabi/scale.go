package main

// #include "shim.h"
import "C"

import (
	"cmp"

	"github.com/gompi/gompi/pg"
)

//export gompiScale
func gompiScale(id C.gompi_group, packedOut, packedIn, packedFactor *C.gompi_buffer, stream C.uintptr_t) C.int {
	return withGroup(id, func(g *group) error {
		if packedOut == nil || packedIn == nil || packedFactor == nil {
			return missing("out, in or factor")
		}
		var out, in, factor pg.Buffer
		if err := cmp.Or(unpackPart(packedOut, &out), unpackPart(packedIn, &in), unpackPart(packedFactor, &factor)); err != nil {
			return err
		}
		return g.Scale(out, in, factor, pg.Stream(stream))
	})
}
