package main

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/gompi/gompi/cmd/gompi/internal/doctor"
	"github.com/gompi/gompi/internal/data/reduce"
)

// examine gives the doctor's facts by name.
func examine(t *testing.T, env ...string) map[string]string {
	t.Helper()
	var sections []doctor.Section
	if err := json.Unmarshal([]byte(succeed(t, env, "doctor", "--json")), &sections); err != nil {
		t.Fatal(err)
	}
	facts := map[string]string{}
	for _, section := range sections {
		for _, fact := range section.Facts {
			facts[fact.Name] = fact.Value
		}
	}
	return facts
}

func TestDoctorWithoutAGPU(t *testing.T) {
	facts := examine(t, "CUDA_VISIBLE_DEVICES=", "GOMPI_TRANSPORT=tcp", "GOMPI_SECRET=private-words")
	for name, want := range map[string]string{
		"reductions": reduce.Best().String(), "lo": "127.0.0.1", "kernel": "Linux ",
		"host memory": "TCP, since GOMPI_TRANSPORT is tcp", "device memory": "no GPU", "device, TCP": "skipped",
		"host, shared memory": "ok: 8 bytes in", "host, TCP": "1048576 bytes in",
	} {
		contains(t, facts[name], want)
	}
	if got := facts["GOMPI_SECRET"]; got == "" || strings.Contains(got, "private") {
		t.Errorf("the secret is shown as %q", got)
	}
}

func TestDoctorFails(t *testing.T) {
	for setting, want := range map[string]string{
		"GOMPI_VCIS=many":         `FAILED: GOMPI_VCIS is "many"`,
		"GOMPI_INTERFACE=absent0": `FAILED: GOMPI_INTERFACE names "absent0"`,
	} {
		got := finish(t, command(t, []string{setting, "CUDA_VISIBLE_DEVICES="}, "doctor"))
		contains(t, got.stdout, want)
		if got.code != 1 {
			t.Errorf("with %s the exit code is %d", setting, got.code)
		}
	}
}
