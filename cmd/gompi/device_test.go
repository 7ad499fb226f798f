//go:build cgo

package main

import (
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
)

func TestBenchOnDevices(t *testing.T) {
	env := cudatest.Environ(t)
	for _, line := range []string{
		"all_reduce -g 1 -d bfloat16", "reduce_scatter D -z 1", "all_to_all D H", "sendrecv D",
		"latency D H", "bw H D -W 4", "bibw D D -W 4",
	} {
		report := measure(t, env, line+" -n 2 -b 16 -e 64k -f 64")
		if len(report.Rows) != 3 || !strings.Contains(report.Ranks[0]+report.Ranks[1], " device ") {
			t.Errorf("bench %s gave %+v", line, report)
		}
	}
}

func TestDoctorWithGPUs(t *testing.T) {
	env := cudatest.Environ(t)
	if !cudatest.Real() {
		env = append(env, "CUDA_VISIBLE_DEVICES=3,2,0", cudatest.NVLinkOnly)
	}
	facts := examine(t, env...)
	contains(t, facts["driver"], "CUDA 1")
	contains(t, facts["device 0"], "GPU-")
	contains(t, facts["device memory"], "CUDA IPC")
	contains(t, facts["device, one host"], "ok: ")
	contains(t, facts["device, TCP"], "ok: ")
	if !cudatest.Real() {
		contains(t, facts["links of device 1"], "to 0: NVLink")
		contains(t, facts["devices 0 and 1"], "GB/s at 16 MiB, by peer access, link NVLink")
		for _, pair := range []string{"devices 0 and 2", "devices 1 and 2"} {
			contains(t, facts[pair], "by pinned host memory, link PCIe across sockets; the GPUs have no peer access")
		}
	} else {
		contains(t, facts["devices 0 and 0"]+facts["devices 0 and 1"], "GB/s at 16 MiB, by ")
	}
}
