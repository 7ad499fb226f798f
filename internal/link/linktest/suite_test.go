package linktest

import (
	"testing"

	"github.com/gompi/gompi/internal/link/tcp"
)

func TestSharedMemory(t *testing.T) { Run(t, Job{Hosts: []int{0, 0}}) }

func TestTCP(t *testing.T) { Run(t, Job{Hosts: []int{0, 1}, Network: tcp.Network}) }

func TestFake(t *testing.T) { Run(t, Job{Hosts: []int{0, 1}, Network: Fake(1, 8)}) }
