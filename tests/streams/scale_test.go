package streams

import (
	"errors"
	"testing"

	"github.com/gompi/gompi/internal/testkit/testjob"
	"github.com/gompi/gompi/pg"
)

// tests/python/nccl covers every type, through PreMulSum.
func TestScaleTakesAFactorFromEitherMemory(t *testing.T) {
	onGPUs(t, testjob.Job{Ranks: 1}, func(r rank) {
		const count = 10_001
		in, out, three := r.upload(ramp(count, 1, 1)), r.alloc(count), pg.Slice([]int32{3})
		r.must(r.g.Scale(out.buffer(), in.buffer(), three, r.stream))
		r.must(r.g.Scale(out.buffer(), out.buffer(), r.upload([]int32{-2}).buffer(), r.stream))
		r.expect(r.stream, out, ramp(count, -6, -6))
		r.expect(r.stream, in, ramp(count, 1, 1))

		part := func(first uintptr, t pg.Type) pg.Buffer { return pg.Device(in.address+4*first, 2, t) }
		for name, b := range map[string][3]pg.Buffer{
			"a shorter output": {part(0, pg.Int32), out.buffer(), three},
			"another type":     {out.buffer(), in.buffer(), pg.Slice([]float32{3})},
			"no factor":        {out.buffer(), in.buffer(), {}},
			"host memory":      {three, three, three},
			"an overlap":       {part(0, pg.Int32), part(1, pg.Int32), three},
			"bool":             {part(0, pg.Bool), part(0, pg.Bool), pg.Slice([]bool{true})},
		} {
			if err := r.g.Scale(b[0], b[1], b[2], r.stream); !errors.Is(err, pg.ErrArgument) {
				r.Errorf("%s gave %v", name, err)
			}
		}
	})
}
