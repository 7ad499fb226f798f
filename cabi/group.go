package main

// #include "shim.h"
import "C"

import (
	"encoding/json"
	"unsafe"

	"github.com/gompi/gompi/cabi/internal/handle"
	"github.com/gompi/gompi/pg"
)

type group struct {
	*pg.Group
	closing
}

var groups = handle.Table[*group]{Kind: 'G'}

// addGroup gives a new group its handle. A nil group, which Split may return, gets handle 0.
func addGroup(made *pg.Group, err error) (C.gompi_group, error) {
	if err != nil || made == nil {
		return 0, err
	}
	id := groups.Add(&group{Group: made, closing: closing{closed: make(chan struct{})}})
	if id == 0 {
		_ = made.Close()
		return 0, refuse(C.GOMPI_ERR_SYSTEM, "%d groups are open; close some", handle.Capacity)
	}
	return C.gompi_group(id), nil
}

func findGroup(id C.gompi_group) (*group, error) {
	if g, ok := groups.Get(uint64(id)); ok {
		return g, nil
	}
	if groups.Owns(uint64(id)) {
		return nil, refuse(C.GOMPI_ERR_HANDLE, "the group is closed (handle %#x is stale)", id)
	}
	return nil, refuse(C.GOMPI_ERR_HANDLE, "%#x is not the handle of a group", id)
}

func withGroup(id C.gompi_group, body func(*group) error) C.int {
	return answer(func() error {
		g, err := findGroup(id)
		if err != nil {
			return err
		}
		return body(g)
	})
}

//export gompiRank
func gompiRank(id C.gompi_group, rank *C.int32_t) C.int {
	return withGroup(id, func(g *group) error { return give("rank", rank, C.int32_t(g.Rank())) })
}

//export gompiSize
func gompiSize(id C.gompi_group, size *C.int32_t) C.int {
	return withGroup(id, func(g *group) error { return give("size", size, C.int32_t(g.Size())) })
}

//export gompiRanks
func gompiRanks(id C.gompi_group, first *C.int32_t, capacity C.int32_t) C.int {
	return withGroup(id, func(g *group) error {
		if first == nil {
			return missing("ranks")
		}
		if int(capacity) < g.Size() {
			return badArgument("there is room for %d ranks, but the group has %d", capacity, g.Size())
		}
		ranks := unsafe.Slice(first, g.Size())
		for i, rank := range g.Ranks() {
			ranks[i] = C.int32_t(rank)
		}
		return nil
	})
}

//export gompiSetTimeout
func gompiSetTimeout(id C.gompi_group, milliseconds C.int64_t) C.int {
	return withGroup(id, func(g *group) error { return g.SetTimeout(unpackTimeout(milliseconds)) })
}

//export gompiGroupError
func gompiGroupError(id C.gompi_group) C.int {
	return withGroup(id, func(g *group) error { return g.Err() })
}

//export gompiAbort
func gompiAbort(id C.gompi_group, reason *C.char) C.int {
	return withGroup(id, func(g *group) error {
		g.AbortBecause(C.GoString(reason))
		return nil
	})
}

//export gompiStatus
func gompiStatus(id C.gompi_group, result **C.char) C.int {
	return withGroup(id, func(g *group) error {
		if err := give("json", result, nil); err != nil {
			return err
		}
		text, err := json.Marshal(g.Status())
		if err == nil {
			*result = C.CString(string(text))
		}
		return err
	})
}
