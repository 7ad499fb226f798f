package pmi

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

// These declarations follow the binary interface of libpmix.so.2.
enum { TYPE_UINT32 = 14, ERR_TYPE_MISMATCH = -18 };
#define RANK_WILDCARD (UINT32_MAX - 1)
typedef struct { char nspace[256]; uint32_t rank; } process;
typedef struct { uint16_t type; union { uint32_t uint32; void *pointer; } data; } value;
typedef int init_function(process *, void *info, size_t infos);
typedef int get_function(const process *, const char *key, const void *info, size_t infos, value **);
typedef int finalize_function(const void *info, size_t infos);

static int get_count(get_function *get, process job, const char *key, uint32_t *count) {
	value *v = NULL;
	job.rank = RANK_WILDCARD;
	int status = get(&job, key, NULL, 0, &v);
	if (status != 0) return status;
	if (v->type != TYPE_UINT32) return ERR_TYPE_MISMATCH;
	*count = v->data.uint32;
	free(v);
	return 0;
}

typedef struct { uint32_t rank, size, local_size; int status; const char *load_error; } answer;

// The library stays loaded, because it registers handlers that run at exit.
static answer ask(const char *path) {
	answer a = {0};
	void *library = dlopen(path, RTLD_NOW);
	init_function *init = library ? dlsym(library, "PMIx_Init") : NULL;
	get_function *get = init ? dlsym(library, "PMIx_Get") : NULL;
	finalize_function *finalize = get ? dlsym(library, "PMIx_Finalize") : NULL;
	if (!finalize) {
		a.load_error = dlerror();
		return a;
	}
	process self;
	if ((a.status = init(&self, NULL, 0)) != 0) return a;
	a.rank = self.rank;
	a.status = get_count(get, self, "pmix.job.size", &a.size);
	get_count(get, self, "pmix.local.size", &a.local_size);
	finalize(NULL, 0);
	return a;
}
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"unsafe"
)

// AskPMIx asks the PMIx server that started this process.
func AskPMIx() (Place, error) {
	// The text that dlerror gives belongs to the thread.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	path := C.CString(findLibrary())
	defer C.free(unsafe.Pointer(path))
	answer := C.ask(path)
	if answer.load_error != nil {
		return Place{}, errors.New(C.GoString(answer.load_error))
	}
	if answer.status != 0 {
		return Place{}, fmt.Errorf("libpmix returned status %d", answer.status)
	}
	return Place{int(answer.rank), int(answer.size), int(answer.local_size)}, nil
}
