// Package topo says which GPUs this host has and how they are connected, as NVML reports it.
//
// NVML sees every GPU whatever CUDA_VISIBLE_DEVICES says, so GPUs are known here by UUID. Asking
// creates no CUDA context. A host without NVML simply has no GPUs.
package topo

import (
	"fmt"
	"slices"
	"sync"
)

// UUID identifies a GPU, with the same bytes as in CUDA.
type UUID [16]byte

// String gives the form that nvidia-smi prints.
func (u UUID) String() string {
	return fmt.Sprintf("GPU-%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}

// GPU is one physical GPU.
type GPU struct {
	UUID UUID
	Name string
	PCI  string // as in /sys/bus/pci/devices; empty if NVML withholds it
}

// Path is the best way from one GPU to another.
type Path uint8

// The paths; after Unknown, from the nearest to the farthest.
const (
	Unknown Path = iota // no NVML, or a GPU that it does not list, such as a MIG instance
	SameGPU
	NVLink
	PCIeSwitch
	PCIeHostBridge
	PCIeAcrossSockets
)

func (p Path) String() string {
	return [...]string{"unknown", "same GPU", "NVLink", "PCIe switch", "PCIe host bridge", "PCIe across sockets"}[p]
}

// Connection is how one GPU reaches another's memory.
type Connection struct {
	Path       Path
	PeerAccess bool // both reads and writes work; false also when the path is Unknown
}

type host struct {
	gpus        []GPU
	connections map[[2]UUID]Connection
}

var thisHost = sync.OnceValues(survey)

// GPUs lists the host's GPUs in NVML's order. It fails only if NVML is there and does not work.
func GPUs() ([]GPU, error) {
	h, err := thisHost()
	return slices.Clone(h.gpus), err
}

// Link says how a reaches b. It starts NVML only if they differ.
func Link(a, b UUID) Connection {
	if a == b {
		return Connection{SameGPU, true}
	}
	h, _ := thisHost() // a failed survey knows no connections, and GPUs tells why
	return h.connections[[2]UUID{a, b}]
}
