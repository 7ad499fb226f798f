package main

// #include "shim.h"
import "C"

import (
	"context"
	"net"
	"strconv"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/pg"
)

//export gompiInit
func gompiInit(packed *C.gompi_options, result *C.gompi_group, work *C.gompi_work) C.int {
	return answer(func() error { return makeGroupWithOptions(pg.Init, packed, result, work) })
}

//export gompiJoin
func gompiJoin(packed *C.gompi_options, result *C.gompi_group, work *C.gompi_work) C.int {
	return answer(func() error { return makeGroupWithOptions(pg.JoinGroup, packed, result, work) })
}

//export gompiGrow
func gompiGrow(id C.gompi_group, count C.int32_t, packed *C.gompi_options, result *C.gompi_group, work *C.gompi_work) C.int {
	return withGroup(id, func(g *group) error {
		return makeGroupWithOptions(func(ctx context.Context, options ...pg.Option) (*pg.Group, error) {
			return g.Grow(ctx, int(count), options...)
		}, packed, result, work)
	})
}

func makeGroupWithOptions(build func(context.Context, ...pg.Option) (*pg.Group, error), packed *C.gompi_options, result *C.gompi_group, work *C.gompi_work) error {
	options, err := unpackOptions(packed)
	if err != nil {
		return err
	}
	return makeGroup(result, work, func(ctx context.Context) (*pg.Group, error) { return build(ctx, options...) })
}

//export gompiTicket
func gompiTicket(packed *C.gompi_options, isShort bool, result **C.char) C.int {
	return answer(func() error {
		if err := give("ticket", result, nil); err != nil {
			return err
		}
		options, err := unpackOptions(packed)
		if err != nil {
			return err
		}
		ticket, err := pg.NewTicket(append(options, func(o *config.Overrides) { o.ShortTicket = isShort })...)
		if err == nil {
			*result = C.CString(ticket)
		}
		return err
	})
}

func unpackOptions(packed *C.gompi_options) ([]pg.Option, error) {
	options := []pg.Option{withCurrentEnvironment()}
	if packed == nil {
		return options, nil
	}
	if err := checkStruct("gompi_options", packed, packed.struct_size); err != nil {
		return nil, err
	}
	if packed.given&^(C.GOMPI_GIVEN_RANK|C.GOMPI_GIVEN_DEVICE) != 0 {
		return nil, badArgument("given is %#x, which is not a sum of gompi_given", packed.given)
	}
	if packed.given&C.GOMPI_GIVEN_RANK != 0 {
		options = append(options, pg.WithRank(int(packed.rank), int(packed.size)))
	} else if packed.rank != 0 || packed.size != 0 || packed.job_ranks != nil {
		return nil, badArgument("rank, size or job_ranks is set; add GOMPI_GIVEN_RANK to given")
	}
	if packed.job_ranks != nil {
		ranks, err := integers("job_ranks", packed.job_ranks, int64(packed.size))
		if err != nil {
			return nil, err
		}
		options = append(options, pg.WithJobRanks(ranks))
	}
	if packed.given&C.GOMPI_GIVEN_DEVICE != 0 {
		options = append(options, pg.WithDevice(int(packed.device)))
	} else if packed.device != 0 {
		return nil, badArgument("device is set; add GOMPI_GIVEN_DEVICE to given")
	}
	if packed.vcis != 0 {
		options = append(options, pg.WithVCIs(int(packed.vcis)))
	}
	if packed.timeout_ms != 0 {
		options = append(options, pg.WithTimeout(unpackTimeout(packed.timeout_ms)))
	}
	if packed.secret != nil {
		options = append(options, pg.WithSecret(C.GoString(packed.secret)))
	}
	if packed.ticket != nil {
		options = append(options, pg.WithTicket(C.GoString(packed.ticket)))
	}
	if packed.address != nil {
		address := C.GoString(packed.address)
		host, digits, splitErr := net.SplitHostPort(address)
		port, portErr := strconv.Atoi(digits)
		if splitErr != nil || portErr != nil {
			return nil, badArgument("the address %q is not of the form host:port", address)
		}
		options = append(options, pg.WithAddress(host, port))
	}
	return options, nil
}

// unpackTimeout converts without overflow, and leaves it to package pg to refuse a value below 1.
func unpackTimeout(milliseconds C.int64_t) time.Duration {
	longest := pg.NoTimeout.Milliseconds()
	if int64(milliseconds) >= longest {
		return pg.NoTimeout
	}
	return time.Duration(max(int64(milliseconds), -longest)) * time.Millisecond
}

// makeGroup runs build here if work is nil, and as a task otherwise.
func makeGroup(result *C.gompi_group, work *C.gompi_work, build func(context.Context) (*pg.Group, error)) error {
	body := func(ctx context.Context) (C.gompi_group, error) { return addGroup(build(ctx)) }
	if work != nil {
		return addWork(startTask(body), work)
	}
	err := give("group", result, 0)
	if err == nil {
		*result, err = body(context.Background())
	}
	return err
}

//export gompiNewGroup
func gompiNewGroup(id C.gompi_group, first *C.int32_t, count C.int32_t, result *C.gompi_group, work *C.gompi_work) C.int {
	return withGroup(id, func(g *group) error {
		ranks, err := integers("ranks", first, int64(count))
		if err != nil {
			return err
		}
		return makeGroup(result, work, func(ctx context.Context) (*pg.Group, error) {
			return g.NewGroup(ctx, ranks)
		})
	})
}

//export gompiSplit
func gompiSplit(id C.gompi_group, color, key C.int32_t, result *C.gompi_group, work *C.gompi_work) C.int {
	return withGroup(id, func(g *group) error {
		return makeGroup(result, work, func(ctx context.Context) (*pg.Group, error) {
			return g.Split(ctx, int(color), int(key))
		})
	})
}

//export gompiShrink
func gompiShrink(id C.gompi_group, least C.int32_t, first *C.int32_t, count C.int32_t, result *C.gompi_group, work *C.gompi_work) C.int {
	return withGroup(id, func(g *group) error {
		exclude, err := integers("exclude", first, int64(count))
		if err != nil {
			return err
		}
		return makeGroup(result, work, func(ctx context.Context) (*pg.Group, error) {
			return g.ShrinkAtLeast(ctx, int(least), exclude...)
		})
	})
}

//export gompiReserve
func gompiReserve(id C.gompi_group, stream C.uintptr_t, result *C.gompi_group) C.int {
	return withGroup(id, func(g *group) error {
		return makeGroup(result, nil, func(context.Context) (*pg.Group, error) {
			return g.Reserve(pg.Stream(stream))
		})
	})
}
