package pg

import "cmp"

// Scale enqueues out = in × factor on a stream, for contiguous device buffers of integers or real
// floats. out may be in. factor is one element of their type: on the host it is read now, and on
// the device when the stream gets there. No peer takes part, so before a Sum it gives each rank a
// factor of its own, which PremulSum does not.
func (g *Group) Scale(out, in, factor Buffer, stream Stream) error {
	if err := cmp.Or(in.err, out.err, factor.err); err != nil {
		return err
	}
	return g.view.Scale(out.mem, in.mem, factor.mem, stream)
}
