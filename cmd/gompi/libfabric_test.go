//go:build cgo

package main

import (
	"testing"

	"github.com/gompi/gompi/internal/link/ofi/ofitest"
	"github.com/gompi/gompi/internal/nvidia/cuda/cudatest"
)

func TestDoctorTriesLibfabricsProviders(t *testing.T) {
	env := append(ofitest.Strict.Environ(t), "CUDA_VISIBLE_DEVICES=", "GOMPI_TRANSPORT=ofi")
	facts := examine(t, append(env, "FI_PROVIDER=")...)
	for name, want := range map[string]string{
		"libfabric version": "2.0", "provider efa": "strict0", "provider cxi": "strict0", "host, ofi efa": "ok: ", "host, ofi cxi": "ok: ",
		"host memory": "libfabric, since GOMPI_TRANSPORT is ofi", "across hosts": "libfabric",
	} {
		contains(t, facts[name], want)
	}

	got := finish(t, command(t, append(env, "FI_PROVIDER=verbs"), "doctor"))
	if contains(t, got.stdout, "FAILED: libfabric 2.0 has no provider that FI_PROVIDER=verbs allows"); got.code != 1 {
		t.Errorf("without the provider the exit code is %d", got.code)
	}
}

func TestTwoWayDeviceTrafficThroughLibfabric(t *testing.T) {
	env := append(cudatest.Environ(t), append(ofitest.Real.Environ(t), "GOMPI_TRANSPORT=ofi")...)
	if report := measure(t, env, "bibw D D -W 4 -n 2 -b 1 -e 4M -f 4"); len(report.Rows) != 12 {
		t.Errorf("got %+v", report)
	}
}
