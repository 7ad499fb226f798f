//go:build cgo

package conformance

import (
	"testing"

	"github.com/gompi/gompi/internal/link/ofi/ofitest"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
)

// onLibfabric runs a setting on each provider. `make test-libfabric` runs all settings on the real one.
func onLibfabric(t *testing.T, s setting, memoryOf func(t *testing.T, rank int) *memory) {
	for _, p := range ofitest.Providers {
		t.Run(p.Name, func(t *testing.T) {
			s := s
			s.env = append(p.Environ(t), s.env...)
			s.run(t, memoryOf)
		})
	}
}

func TestLibfabricOnHostMemory(t *testing.T) {
	onHost := func(t *testing.T, _ int) *memory { return hostMemory(t) }
	t.Run("ofi", func(t *testing.T) {
		onLibfabric(t, setting{ranks: 2, hosts: apart(2), env: []string{"GOMPI_TRANSPORT=ofi"}}, onHost)
	})
	t.Run("shm+ofi", func(t *testing.T) {
		onLibfabric(t, setting{ranks: 3, hosts: []int{0, 1, 0}, tiny: true, env: []string{"GOMPI_TRANSPORT=shm+ofi"}}, onHost)
	})
}

func TestLibfabricOnDeviceMemory(t *testing.T) {
	cudatest.Setup(t)
	onLibfabric(t, setting{ranks: 3, hosts: []int{0, 0, 1}, env: []string{"GOMPI_TRANSPORT=shm+ofi"}}, deviceMemory)
}
