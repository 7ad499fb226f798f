package config

import (
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/testkit/expect"
)

// loadFrom loads the variables, and drops the logger so that results can be compared.
func loadFrom(t *testing.T, variables map[string]string, o Overrides) Config {
	t.Helper()
	c, err := load(func(name string) string { return variables[name] }, o, false)
	if err != nil {
		t.Fatal(err)
	}
	c.Log = nil
	return c
}

func TestSpacesAndLetterCaseChangeNothing(t *testing.T) {
	clean := map[string]string{
		"RANK": "1", "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "MASTER_ADDR": "node", "MASTER_PORT": "9",
		"GOMPI_SECRET": "Secret", "GOMPI_HOST_ID": "Host", "GOMPI_TRACE": "/Traces", "GOMPI_INTERFACE": "enP1,ib0",
		"GOMPI_VCIS": "3", "GOMPI_TIMEOUT": "1h30m", "GOMPI_HEARTBEAT": "5s", "GOMPI_TRANSPORT": "shm+ofi",
		"GOMPI_ORDER": "any", "GOMPI_ENCRYPT": "off", "GOMPI_P2P": "off", "GOMPI_LOG": "warn", "GOMPI_TEST_TUNING": "slot=256,counter=1",
	}
	typed := map[string]string{
		"GOMPI_INTERFACE": "enP1, ib0,,enP1,", "GOMPI_TIMEOUT": "1 H 30 M", "GOMPI_HEARTBEAT": "5 S", "GOMPI_TRANSPORT": "SHM + ofi",
		"GOMPI_ORDER": "Any", "GOMPI_ENCRYPT": "OFF", "GOMPI_P2P": "Off", "GOMPI_LOG": "WARN", "GOMPI_TEST_TUNING": "Slot = 256, counter=1",
	}
	blank := map[string]string{}
	for name, text := range clean {
		if typed[name] != "" {
			text = typed[name]
		}
		typed[name], blank[name] = " \t"+text+" \r\n", " \n"
	}
	if got, want := loadFrom(t, typed, Overrides{}), loadFrom(t, clean, Overrides{}); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if got, want := loadFrom(t, blank, Overrides{}), loadFrom(t, nil, Overrides{}); !reflect.DeepEqual(got, want) {
		t.Errorf("blank variables give %+v, want %+v", got, want)
	}
	got := loadFrom(t, nil, Overrides{Transport: new(" TCP "), Secret: new("s\n"), HostID: new(" ")})
	if got.Transport != TCP || got.Secret != "s" || got.HostID != "" {
		t.Errorf("options give %+v", got)
	}
}

func TestDurations(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"30": 30 * time.Second, "0.001": time.Millisecond, "1e3": 1000 * time.Second, "500 ms": 500 * time.Millisecond,
		"none": NoTimeout, "Never": NoTimeout, "off": NoTimeout, "inf": NoTimeout,
		"99999999999": NoTimeout, "1e30": NoTimeout, "99999999999h": NoTimeout, "2000000h": NoTimeout,
	} {
		got := loadFrom(t, map[string]string{"GOMPI_TIMEOUT": text}, Overrides{})
		if got.Timeout != want || got.TimeoutSetting() != "GOMPI_TIMEOUT" {
			t.Errorf("%q gives %v by %s, want %v", text, got.Timeout, got.TimeoutSetting(), want)
		}
	}
	for _, text := range []string{"1 0", "1 0s", "1d", "s"} {
		if d, ok := ParseDuration(text); ok {
			t.Errorf("%q gives %v", text, d)
		}
	}
	got := loadFrom(t, map[string]string{"GOMPI_HEARTBEAT": "99999999999"}, Overrides{Timeout: new(time.Duration(1<<63 - 1))})
	if got.Heartbeat != longestHeartbeat || got.Timeout != NoTimeout || strings.Contains(got.TimeoutSetting(), "GOMPI") {
		t.Errorf("got a heartbeat of %v, and a timeout of %v by %s", got.Heartbeat, got.Timeout, got.TimeoutSetting())
	}
}

func TestLibfabricIsNotEncrypted(t *testing.T) {
	for _, transport := range []string{"ofi", "shm+ofi"} {
		_, err := load(env("GOMPI_ENCRYPT=on GOMPI_TRANSPORT="+transport), Overrides{}, false)
		expect.Error(t, err, fault.ErrArgument, "GOMPI_ENCRYPT", "libfabric")
	}
}
