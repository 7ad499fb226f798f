package forksafe

/*
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

// One bit for each descriptor, with no lock: a fork may catch another thread at any point.
// Pages that are never written cost no memory.
enum { WORDS = 1 << 18 };
static _Atomic uint64_t tracked[WORDS];
static _Atomic int words_used;

// The table is emptied too, or a grandchild would close what the child opens under these numbers.
static void close_tracked(void) {
	for (int word = atomic_exchange(&words_used, 0) - 1; word >= 0; word--)
		for (uint64_t bits = atomic_exchange(&tracked[word], 0); bits; bits &= bits - 1)
			close(word * 64 + __builtin_ctzll(bits));
}

static void install(void) { pthread_atfork(NULL, NULL, close_tracked); }

static void track(int fd) {
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	pthread_once(&once, install);
	int used = atomic_load(&words_used);
	while (used <= fd / 64 && !atomic_compare_exchange_weak(&words_used, &used, fd / 64 + 1)) {}
	atomic_fetch_or(&tracked[fd / 64], UINT64_C(1) << fd % 64);
}

static void forget(int fd) { atomic_fetch_and(&tracked[fd / 64], ~(UINT64_C(1) << fd % 64)); }
*/
import "C"

func mark(fd int, tracked bool) {
	switch {
	case fd < 0 || fd >= C.WORDS*64:
	case tracked:
		C.track(C.int(fd))
	default:
		C.forget(C.int(fd))
	}
}
