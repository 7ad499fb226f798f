// Command dir builds the simulated CUDA driver and prints its directory, for LD_LIBRARY_PATH.
package main

import (
	"fmt"
	"os"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
)

func main() {
	dir, err := cudatest.Dir()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Println(dir)
}
