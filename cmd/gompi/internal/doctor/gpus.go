package doctor

import (
	"fmt"
	"slices"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/internal/nvidia/topo"
)

// gpus describes the driver and the GPUs, and gives the devices that a job can use.
func gpus() (Section, []cuda.Info) {
	s := Section{Title: "GPUs"}
	if version, err := cuda.DriverVersion(); err == nil {
		s.add("driver", "supports CUDA %d.%d", version/1000, version%1000/10)
	}
	installed, err := topo.GPUs()
	if err != nil {
		s.add("NVML", "%s", fault.Text(err))
	}
	count, err := cuda.Count()
	if err != nil {
		s.add("no GPU", "%s", fault.Text(err))
	} else if count == 0 {
		s.add("no GPU", "the driver shows no device")
	}
	var devices []cuda.Info
	for ordinal := range count {
		name := fmt.Sprintf("device %d", ordinal)
		info, err := cuda.Describe(ordinal)
		if err != nil {
			s.fail(name, fault.Text(err))
			return s, nil
		}
		devices = append(devices, info)
		s.add(name, "%s, %d MiB, %d multiprocessors, %v", info.Name, info.Memory>>20, info.Multiprocessors, topo.UUID(info.UUID))
	}
	for _, gpu := range installed {
		if !slices.ContainsFunc(devices, func(info cuda.Info) bool { return info.UUID == gpu.UUID }) {
			s.add("not visible to CUDA", "%s at %s, %v; see CUDA_VISIBLE_DEVICES", gpu.Name, gpu.PCI, gpu.UUID)
		}
	}
	for a, from := range devices {
		var links []string
		for b, to := range devices[:a] {
			links = append(links, fmt.Sprintf("%d: %s", b, describe(topo.Link(from.UUID, to.UUID))))
		}
		if len(links) > 0 {
			s.add(fmt.Sprintf("links of device %d", a), "to %s", list(links))
		}
	}
	return s, devices
}

func describe(c topo.Connection) string {
	if c.PeerAccess || c.Path == topo.Unknown {
		return c.Path.String()
	}
	return c.Path.String() + " (no peer access)"
}

// devicePath says how device data would travel between two ranks of one host.
func devicePath(devices []cuda.Info, noPeerAccess bool) string {
	if noPeerAccess {
		return "pinned host memory, since GOMPI_P2P is off"
	}
	for a, from := range devices {
		for b, to := range devices[:a] {
			if !topo.Link(from.UUID, to.UUID).PeerAccess {
				return fmt.Sprintf("pinned host memory between devices such as %d and %d, which have no known peer access; else CUDA IPC", b, a)
			}
		}
	}
	switch {
	case len(devices) > 1:
		return "CUDA IPC, since every device has peer access to every other"
	case devices[0].MPS:
		return "CUDA IPC, since the ranks share one GPU; under MPS they run at the same time"
	}
	return "CUDA IPC, since the ranks share one GPU; without MPS they take turns on it, which slows small calls"
}
