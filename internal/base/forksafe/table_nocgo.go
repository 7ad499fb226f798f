//go:build !cgo

package forksafe

func mark(int, bool) {}
