package topo

//go:generate sh symbols.sh

// #cgo LDFLAGS: -ldl
import "C" // builds forward.c

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gompi/gompi/internal/base/fault"
)

func survey() (host, error) {
	switch status := nvml.Init(); status {
	case nvml.SUCCESS:
	case nvml.ERROR_LIBRARY_NOT_FOUND, nvml.ERROR_DRIVER_NOT_LOADED:
		return host{}, nil
	default:
		return host{}, fault.New(fault.ErrCUDA, "NVML does not start (%v): see whether nvidia-smi works", status)
	}
	defer func() { _ = nvml.Shutdown() }()

	count, status := nvml.DeviceGetCount()
	if status != nvml.SUCCESS {
		return host{}, fault.New(fault.ErrCUDA, "NVML cannot count the GPUs (%v): see whether nvidia-smi works", status)
	}
	h := host{connections: map[[2]UUID]Connection{}}
	var devices []nvml.Device
	for i := range count {
		// A container or a scheduler may deny access to some GPUs. Those are not ours to list.
		device, status := nvml.DeviceGetHandleByIndex(i)
		if status != nvml.SUCCESS {
			continue
		}
		if gpu, ok := identify(device); ok {
			devices, h.gpus = append(devices, device), append(h.gpus, gpu)
		}
	}
	for i, from := range devices {
		for k, to := range devices {
			if i != k {
				h.connections[[2]UUID{h.gpus[i].UUID, h.gpus[k].UUID}] = connect(from, to)
			}
		}
	}
	return h, nil
}

func identify(device nvml.Device) (gpu GPU, ok bool) {
	text, status := device.GetUUID()
	id, err := hex.DecodeString(strings.ReplaceAll(strings.TrimPrefix(text, "GPU-"), "-", ""))
	if status != nvml.SUCCESS || err != nil || len(id) != len(gpu.UUID) {
		return GPU{}, false
	}
	gpu.UUID = UUID(id)
	gpu.Name, _ = device.GetName()
	if pci, status := device.GetPciInfo(); status == nvml.SUCCESS {
		gpu.PCI = fmt.Sprintf("%04x:%02x:%02x.0", pci.Domain, pci.Bus, pci.Device)
	}
	return gpu, true
}

func connect(from, to nvml.Device) Connection {
	can := func(what nvml.GpuP2PCapsIndex) bool {
		answer, status := from.GetP2PStatus(to, what)
		return status == nvml.SUCCESS && answer == nvml.P2P_STATUS_OK
	}
	c := Connection{PeerAccess: can(nvml.P2P_CAPS_INDEX_READ) && can(nvml.P2P_CAPS_INDEX_WRITE)}
	switch level, status := from.GetTopologyCommonAncestor(to); {
	case can(nvml.P2P_CAPS_INDEX_NVLINK):
		c.Path = NVLink
	case status != nvml.SUCCESS:
		return Connection{}
	case level <= nvml.TOPOLOGY_MULTIPLE:
		c.Path = PCIeSwitch
	case level <= nvml.TOPOLOGY_NODE:
		c.Path = PCIeHostBridge
	default:
		c.Path = PCIeAcrossSockets
	}
	return c
}
