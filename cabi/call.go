package main

// #include "shim.h"
import "C"

import (
	"context"
	"math"
	"time"

	"github.com/gompi/gompi/pg"
)

//export gompiSubmit
func gompiSubmit(id C.gompi_group, packed *C.gompi_call, mode C.int32_t, work *C.gompi_work) C.int {
	return answer(func() error {
		if mode != C.MODE_DO {
			if err := give("work", work, 0); err != nil {
				return err
			}
		}
		g, err := findGroup(id)
		if err != nil {
			return err
		}
		var call pg.Call
		if err := unpack(packed, &call); err != nil {
			return err
		}
		var w *pg.Work
		switch mode {
		case C.MODE_DO:
			return g.Do(context.Background(), call)
		case C.MODE_START:
			w, err = g.Start(call)
		default:
			w, err = g.Try(call, time.Duration(mode)*time.Millisecond)
		}
		if err != nil || w == nil {
			return err
		}
		return addWork(w, work)
	})
}

// unpack reads the struct in place. The Go runtime would crash on a copy on its stack that held a
// small number in a pointer field, and the handles of the default streams are such numbers.
func unpack(packed *C.gompi_call, call *pg.Call) (err error) {
	if packed == nil {
		return missing("call")
	}
	if err := checkStruct("gompi_call", packed, packed.struct_size); err != nil {
		return err
	}
	if !isByte(packed.kind) || !isByte(packed.op) {
		return badArgument("unknown operation %d or operator %d", packed.kind, packed.op)
	}
	call.Kind, call.Op, call.Scale = pg.Kind(packed.kind), pg.Op(packed.op), float64(packed.scale)
	call.Root, call.Peer, call.Tag = int(packed.root), int(packed.peer), int(packed.tag)
	call.Stream, call.TypeName = uintptr(packed.stream), C.GoString(packed.type_name)
	if err := unpackBuffer(&packed.in, &call.In); err != nil {
		return err
	}
	if err := unpackBuffer(&packed.out, &call.Out); err != nil {
		return err
	}
	if packed.in_counts.length|packed.out_counts.length == 0 {
		return nil
	}
	if call.InCounts, err = integers("in_counts", packed.in_counts.values, int64(packed.in_counts.length)); err != nil {
		return err
	}
	call.OutCounts, err = integers("out_counts", packed.out_counts.values, int64(packed.out_counts.length))
	return err
}

func unpackBuffer(packed *C.gompi_buffer, buffer *pg.Buffer) error {
	if packed._type != C.GOMPI_JOINED {
		return unpackPart(packed, buffer)
	}
	packedParts, err := list("parts", (*C.gompi_buffer)(packed.data), int64(packed.count))
	if err != nil {
		return err
	}
	parts := make([]pg.Buffer, len(packedParts))
	for i := range parts {
		if err := unpackPart(&packedParts[i], &parts[i]); err != nil {
			return err
		}
	}
	*buffer = pg.Join(parts...)
	return nil
}

func unpackPart(packed *C.gompi_buffer, buffer *pg.Buffer) error {
	const firstMappable = 4096
	address := uintptr(packed.data)
	switch {
	case packed._type == 0 && packed.count == 0 && address == 0:
	case !isByte(packed._type):
		return badArgument("unknown element type %d", packed._type)
	case address >= firstMappable:
		*buffer = pg.Pointer(packed.data, int(packed.count), pg.Type(packed._type))
	default: // Package pg accepts a null pointer only for an empty buffer.
		*buffer = pg.Pointer(nil, int(packed.count), pg.Type(packed._type))
	}
	return nil
}

func isByte(n C.int32_t) bool { return n >= 0 && n <= math.MaxUint8 }
