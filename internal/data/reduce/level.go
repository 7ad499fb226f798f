package reduce

// Level is an instruction set that folds are written for. Each level includes those below it.
type Level uint8

const (
	plain Level = iota
	avx2
	avx512
)

var best = detectLevel()

// Best is the fastest level that this CPU can run, and the one that the package's functions use.
func Best() Level { return best }

// Levels lists the levels that this CPU can run, from plain Go up to Best.
func Levels() []Level { return []Level{plain, avx2, avx512}[:best+1] }

func (l Level) String() string {
	return [...]string{plain: "plain Go", avx2: "AVX2", avx512: "AVX-512"}[l]
}
