//go:build !amd64

package reduce

import "github.com/gompi/gompi/internal/data/dtype"

func detectLevel() Level { return plain }

func (Level) fold(spec *Spec, dsts, srcs [][]byte) { foldPlain(spec, dsts, srcs) }

func (Level) copyFaster(_, _ []byte) int { return 0 }

func (Level) stream(dst, src []byte) { copy(dst, src) }

func (Level) widenFaster(dtype.Type, []byte, []byte) int { return 0 }

func (Level) narrowFaster(dtype.Type, []byte, []byte) int { return 0 }

func enterDefaultMode() uint32 { return 0 }

func leaveDefaultMode(uint32) {}
