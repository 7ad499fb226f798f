// Command cabi is libgompi.so: package pg behind the handles and error codes of gompi.h.
//
//	go build -buildmode=c-shared -o libgompi.so ./cabi
//
// A call enters through shim.c, which refuses calls from forked children, and goes on to the
// function exported here under the same name in camel case.
package main

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"unsafe"

	"github.com/gompi/gompi/pg"
)

func main() {}

// A thread that has returned to C keeps its Go processor for up to 10 ms, so a rank that is bound to
// one core would have none left for the progress thread. No other Go code shares this runtime.
func init() { runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 8)) }

// refusal is an error that arises in this layer.
type refusal struct {
	code C.int
	text string
}

func (r *refusal) Error() string { return "gompi: " + r.text }

func refuse(code C.int, format string, args ...any) error {
	return &refusal{code, fmt.Sprintf(format, args...)}
}

func badArgument(format string, args ...any) error {
	return refuse(C.GOMPI_ERR_ARGUMENT, format, args...)
}

func missing(name string) error { return badArgument("the pointer %s is NULL", name) }

var classes = []struct {
	class error
	code  C.int
}{
	{pg.ErrMismatch, C.GOMPI_ERR_MISMATCH},
	{pg.ErrPeerLost, C.GOMPI_ERR_PEER_LOST},
	{pg.ErrTimeout, C.GOMPI_ERR_TIMEOUT},
	{pg.ErrAborted, C.GOMPI_ERR_ABORTED},
	{pg.ErrStaleTicket, C.GOMPI_ERR_STALE_TICKET},
	{pg.ErrCUDA, C.GOMPI_ERR_CUDA},
	{pg.ErrClosed, C.GOMPI_ERR_CLOSED},
	{pg.ErrArgument, C.GOMPI_ERR_ARGUMENT},
}

func codeOf(err error) C.int {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r.code
	}
	for _, c := range classes {
		if errors.Is(err, c.class) {
			return c.code
		}
	}
	return C.GOMPI_ERR_SYSTEM
}

// contain runs body, and turns a panic into an error.
func contain(body func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = refuse(C.GOMPI_ERR_INTERNAL, "internal error, please report it: %v\n%s", cause, debug.Stack())
		}
	}()
	return body()
}

// answer runs the body of an exported function. Such a function stays on its caller's thread,
// which is therefore the one that gets the message.
func answer(body func() error) C.int {
	err := contain(body)
	if err == nil {
		return C.GOMPI_OK
	}
	if err == errPending { //nolint:errorlint // never wrapped
		return C.GOMPI_PENDING
	}
	text := err.Error()
	C.shim_set_error((*C.char)(unsafe.Pointer(unsafe.StringData(text))), C.size_t(len(text)))
	return codeOf(err)
}

// give stores a result where the caller asked for it.
func give[T any](name string, to *T, value T) error {
	if to == nil {
		return missing(name)
	}
	*to = value
	return nil
}

// checkStruct accepts a struct from this header, or from a later one if its new fields are zero.
func checkStruct[T any](name string, s *T, size C.uint32_t) error {
	const largest = 4096
	known := C.uint32_t(unsafe.Sizeof(*s))
	if size < known || size > largest {
		return badArgument("struct_size is %d; set it to sizeof(%s), which is %d", size, name, known)
	}
	for _, b := range unsafe.Slice((*byte)(unsafe.Pointer(s)), size)[known:] {
		if b != 0 {
			return badArgument("this %s sets fields that the library does not know; use a newer libgompi.so", name)
		}
	}
	return nil
}

// maxListLength bounds lists of ranks, counts and parts, so that a corrupt length is an error and
// not a huge allocation.
const maxListLength = 1 << 24

func list[T any](name string, first *T, length int64) ([]T, error) {
	switch {
	case length < 0 || length > maxListLength:
		return nil, badArgument("%s has %d entries, outside 0 to %d", name, length, maxListLength)
	case first == nil && length > 0:
		return nil, missing(name)
	}
	return unsafe.Slice(first, length), nil
}

// integers copies a list. An empty one gives nil.
func integers[T C.int32_t | C.int64_t](name string, first *T, length int64) ([]int, error) {
	values, err := list(name, first, length)
	if len(values) == 0 {
		return nil, err
	}
	copied := make([]int, len(values))
	for i, value := range values {
		copied[i] = int(value)
	}
	return copied, nil
}
