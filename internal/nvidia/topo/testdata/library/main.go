// A shared library that contains package topo, as libgompi.so does.
package main

import "C"

import "github.com/gompi/gompi/internal/nvidia/topo"

//export count_gpus
func count_gpus() C.int {
	gpus, err := topo.GPUs()
	if err != nil {
		return -1
	}
	return C.int(len(gpus))
}

func main() {}
