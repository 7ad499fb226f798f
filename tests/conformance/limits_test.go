package conformance

import (
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

var twoRanks = map[string]testjob.Job{"shm": {Ranks: 2}, "tcp": {Ranks: 2, Hosts: []int{0, 1}}}

func TestWarmBlockingCallsAllocateNothing(t *testing.T) {
	for name, job := range twoRanks {
		t.Run(name, func(t *testing.T) {
			job.Processes(t, func(t *testing.T, g *pg.Group) {
				ctx, peer := t.Context(), 1-g.Rank()
				small, large, both := make([]float32, 2), make([]float32, 1<<16), make([]float32, 4)
				calls := func() {
					must(t, pg.AllReduce(ctx, g, small, pg.Sum))
					must(t, pg.AllReduce(ctx, g, large, pg.Sum))
					must(t, pg.AllGather(ctx, g, both, small))
					must(t, pg.Send(ctx, g, small, peer, 0))
					must(t, pg.Recv(ctx, g, small, peer, 0))
					must(t, pg.Barrier(ctx, g))
				}
				// A call that goes to sleep makes a Work, which a busy machine can force at any time. So the
				// test waits for a quiet spell, in which nine passes of ten must allocate nothing.
				const passes, spells = 100, 200
				var before, after runtime.MemStats
				for good, spell := []int{0, 0}, 0; good[0]+good[1] < 2; spell++ {
					clean := 0
					for range passes {
						runtime.ReadMemStats(&before)
						must(t, pg.Barrier(ctx, g))
						calls()
						if runtime.ReadMemStats(&after); after.Mallocs == before.Mallocs {
							clean++
						}
					}
					if clean >= passes*9/10 {
						good[g.Rank()] = 1
					} else if spell == spells {
						t.Fatalf("the typical pass allocates: of the last %d, %d did not", passes, clean)
					}
					must(t, pg.AllReduce(ctx, g, good, pg.Max))
				}
			})
		})
	}
}

// huge is a buffer beyond 2^32 bytes. The race detector does not slow memory that Go does not own.
const huge = 1<<32 + 4096 + 3

func mapHuge(t *testing.T) []byte {
	mem, err := unix.Mmap(-1, 0, huge, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	must(t, err)
	_ = unix.Madvise(mem, unix.MADV_HUGEPAGE)
	return mem
}

// checkHuge sums and sends a buffer whose bytes are marked on both sides of 2^31 and 2^32.
func checkHuge(t *testing.T, g *pg.Group, b pg.Buffer, stream pg.Stream, poke func(at int, value byte), peek func(at int) byte) {
	marks := []int{0, 1<<31 - 1, 1 << 31, 1<<32 - 1, 1 << 32, 1<<32 + 1, huge - 1}
	for _, step := range []struct {
		call pg.Call
		want func(mark int) int
	}{
		{pg.Call{Kind: pg.KindAllReduce, Op: pg.Sum}, func(mark int) int { return 3 * mark }},
		{pg.Call{Kind: []pg.Kind{pg.KindSend, pg.KindRecv}[g.Rank()], Peer: 1 - g.Rank()}, func(mark int) int { return mark }},
	} {
		for i, at := range marks {
			poke(at, byte((i+1)*(g.Rank()+1)))
		}
		step.call.In, step.call.Out, step.call.Stream = b, b, stream
		must(t, g.Do(t.Context(), step.call))
		for i, at := range marks {
			if got := peek(at); int(got) != step.want(i+1) {
				t.Errorf("%v: byte %d is %d, want %d", step.call.Kind, at, got, step.want(i+1))
			}
		}
	}
}

func TestPastFourGiB(t *testing.T) {
	if testing.Short() {
		t.Skip("needs 9 GiB of memory")
	}
	for name, job := range twoRanks {
		t.Run(name, func(t *testing.T) {
			job.Processes(t, func(t *testing.T, g *pg.Group) {
				mem := mapHuge(t)
				checkHuge(t, g, pg.Slice(mem), 0, func(at int, value byte) { mem[at] = value }, func(at int) byte { return mem[at] })
			})
		})
	}
}

func TestDevicePastFourGiB(t *testing.T) {
	if !cudatest.Real() {
		t.Skip("the simulated driver would take minutes")
	}
	for name, job := range twoRanks {
		t.Run(name, func(t *testing.T) {
			job.Processes(t, func(t *testing.T, g *pg.Group) {
				m, one := deviceMemory(t, g.Rank()), []byte{0}
				base, err := m.device.Alloc(huge)
				must(t, err)
				poke := func(at int, value byte) { must(t, m.device.Upload(m.stream, base+uintptr(at), []byte{value})) }
				peek := func(at int) byte { must(t, m.device.Download(m.stream, one, base+uintptr(at))); return one[0] }
				for range 2 { // the first calls may come before CUDA IPC is ready
					checkHuge(t, g, pg.Device(base, huge, pg.Uint8), m.stream, poke, peek)
				}
			})
		})
	}
}

func TestBothSendAGigabyteBeforeTheyReceive(t *testing.T) {
	if testing.Short() {
		t.Skip("needs 4 GiB of memory")
	}
	for name, job := range twoRanks {
		t.Run(name, func(t *testing.T) {
			job.Processes(t, func(t *testing.T, g *pg.Group) {
				const bytes, stride = 1 << 30, 4093
				mem, peer := mapHuge(t), 1-g.Rank()
				mine, theirs := mem[:bytes], mem[bytes:2*bytes]
				for at := 0; at < bytes; at += stride {
					mine[at] = byte(at>>8 + g.Rank())
				}
				sent, err := g.Start(pg.Call{Kind: pg.KindSend, In: pg.Slice(mine), Peer: peer})
				must(t, err)
				must(t, pg.Barrier(t.Context(), g))
				must(t, pg.Recv(t.Context(), g, theirs, peer, 0))
				must(t, sent.Wait(t.Context()))
				for at := 0; at < bytes; at += stride {
					if theirs[at] != byte(at>>8+peer) {
						t.Fatalf("byte %d is %d", at, theirs[at])
					}
				}
			})
		})
	}
}
