//go:build !cgo

package topo

func survey() (host, error) { return host{}, nil }
