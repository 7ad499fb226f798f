// Package cuda makes all of gompi's calls to the CUDA driver, which it loads at run time.
//
// The current context belongs to an OS thread and goroutines move between threads. So each method
// of Device is a single cgo call that makes the device's primary context current, does its work and
// restores the caller's. Methods may be called from any goroutine, also while a graph is captured.
//
// Streams, events and device addresses are the driver's own values. Stream 0 is the legacy default
// stream of the Device that it is given to. Every error is a fault.ErrCUDA.
package cuda

// Info describes a device.
type Info struct {
	UUID            [16]byte // It is the same in every process, unlike the ordinal.
	Name            string
	PCI             string // It is as in /sys/bus/pci/devices, or empty if the driver withholds it.
	Multiprocessors int
	MPS             bool // Processes on this device run at the same time instead of taking turns.
	FewQueues       bool // CUDA_DEVICE_MAX_CONNECTIONS is low, so a parked stream may hold up all others.
	LaunchBlocking  bool // CUDA_LAUNCH_BLOCKING is set, so a launch returns only when its kernel has ended.
	Memory          int  // It is in bytes.
}

// Location says what an address points to. For host memory, pinned or not, it is zero.
type Location struct {
	Device  bool // The address is in device or managed memory.
	Managed bool
	Ordinal int
	Start   uintptr // The allocation begins here, or the reserved range that it is mapped into.
	Size    int
}

// Device is a GPU's primary context, the one that the CUDA runtime and PyTorch use.
type Device struct {
	Ordinal int
	Info    Info

	context uintptr
	private uintptr // Zero and Failure use this stream.
}

// Kernel is a loaded function of one device.
type Kernel struct{ function uintptr }

// Holders counts the graphs that need some resource. See Device.KeepForGraph.
type Holders struct{ references uintptr }
