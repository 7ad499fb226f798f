//go:build !amd64

package reduce

func detectLevel() Level { return plain }

func (Level) fold(spec *Spec, dsts, srcs [][]byte) { foldPlain(spec, dsts, srcs) }

func (Level) copyFaster(_, _ []byte) int { return 0 }

func (Level) stream(dst, src []byte) { copy(dst, src) }
