//go:build !cgo

package cudatest

import "errors"

const hasCgo = false

var errNoCgo = errors.New("CUDA needs cgo")

func loadLibrary(string) error { return errNoCgo }

func greenStream(int) (uintptr, error) { return 0, errNoCgo }

// Call fails: there is no driver without cgo.
func Call(string, ...any) error { return errNoCgo }
