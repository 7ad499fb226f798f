package main

// extern char **environ;
import "C"

import (
	"strings"
	"unsafe"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/pg"
)

// withCurrentEnvironment makes Init read the environment of the C program as it is now. Package os
// has only a copy from the start of the process, which misses setenv and Python's os.environ.
// The variables are copied here because Init may run after gompi_init has returned.
func withCurrentEnvironment() pg.Option {
	variables := map[string]string{}
	for entry := C.environ; entry != nil && *entry != nil; entry = (**C.char)(unsafe.Add(unsafe.Pointer(entry), unsafe.Sizeof(*entry))) {
		name, value, _ := strings.Cut(C.GoString(*entry), "=")
		if _, repeated := variables[name]; !repeated { // As with getenv, the first entry counts.
			variables[name] = value
		}
	}
	return func(o *config.Overrides) {
		o.Getenv = func(name string) string { return variables[name] }
	}
}
