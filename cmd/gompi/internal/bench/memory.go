package bench

import (
	"fmt"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/nvidia/cuda"
	"github.com/gompi/gompi/pg"
)

// CheckHost finds what would keep all ranks from running on this host.
func (o *Options) CheckHost(ranks int) error {
	var system unix.Sysinfo_t
	if unix.Sysinfo(&system) == nil && 2*uint64(o.Max)*uint64(ranks) > system.Totalram*uint64(system.Unit) {
		return fault.Argumentf("%d ranks with two buffers of %v each exceed this host's memory; lower -e", ranks, &o.Max)
	}
	for rank := range ranks {
		if o.onDevice(rank) {
			_, err := countDevices()
			return err
		}
	}
	return nil
}

func countDevices() (int, error) {
	count, err := cuda.Count()
	switch {
	case err != nil:
		return 0, fault.New(fault.ErrCUDA, "device memory needs a GPU: %s", fault.Text(err))
	case count == 0:
		return 0, fault.New(fault.ErrCUDA, "device memory needs a GPU, and none is visible; see `gompi doctor`")
	}
	return count, nil
}

// A device is a rank's GPU and the stream that it works on. A nil device stands for the host.
type device struct {
	gpu   *cuda.Device
	queue pg.Stream
}

// openDevice deals a host's GPUs out to its ranks in turn.
func openDevice(rank int) (*device, error) {
	count, err := countDevices()
	if err != nil {
		return nil, err
	}
	for _, name := range []string{"LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"} {
		if local, err := strconv.ParseUint(os.Getenv(name), 10, 16); err == nil {
			rank = int(local)
			break
		}
	}
	gpu, err := cuda.Open(rank % count)
	if err != nil {
		return nil, err
	}
	queue, err := gpu.NewStream()
	if err != nil {
		return nil, err
	}
	return &device{gpu, queue}, nil
}

func (d *device) stream() pg.Stream {
	if d == nil {
		return 0
	}
	return d.queue
}

func (d *device) synchronize() error {
	if d == nil {
		return nil
	}
	return d.gpu.Synchronize(d.queue)
}

func (d *device) close() {
	if d != nil {
		_ = d.gpu.DestroyStream(d.queue)
	}
}

func place(d *device) string {
	host, _ := os.Hostname()
	memory := "host memory"
	if d != nil {
		memory = fmt.Sprintf("device %2d %s", d.gpu.Ordinal, d.gpu.Info.Name)
	}
	return fmt.Sprintf("Pid %6d on %10s %s", os.Getpid(), host, memory)
}

// memory is the room for one buffer. With a device, host is the copy that is filled and checked.
type memory struct {
	host    []byte
	device  *device
	address uintptr
}

func newMemory(bytes int, d *device) (*memory, error) {
	bytes = max(bytes, 1)
	// Mapped, since Go's allocator would crash where this gives an error.
	host, err := unix.Mmap(-1, 0, bytes, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, fault.New(fault.ErrSystem, "no memory for a buffer of %d bytes: %w; lower -e", bytes, err)
	}
	m := &memory{host: host, device: d}
	if d != nil {
		if m.address, err = d.gpu.Alloc(bytes); err != nil {
			m.free()
			return nil, err
		}
	}
	return m, nil
}

func (m *memory) buffer(offset, count int, t pg.Type) pg.Buffer {
	if m.device != nil {
		return pg.Device(m.address+uintptr(offset*t.Size()), count, t)
	}
	return pg.Slice(m.host[offset*t.Size():][:count*t.Size()]).As(t)
}

func (m *memory) upload(bytes int) error {
	if m.device == nil || bytes == 0 {
		return nil
	}
	return m.device.gpu.Upload(m.device.queue, m.address, m.host[:bytes])
}

func (m *memory) download(bytes int) error {
	if m.device == nil || bytes == 0 {
		return nil
	}
	return m.device.gpu.Download(m.device.queue, m.host[:bytes], m.address)
}

func (m *memory) free() {
	if m == nil {
		return
	}
	if m.address != 0 {
		_ = m.device.gpu.Free(m.address)
	}
	_ = unix.Munmap(m.host)
}
