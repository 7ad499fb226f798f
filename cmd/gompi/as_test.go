package main

import "testing"

func TestAsRunsTheCommandWithItsSettings(t *testing.T) {
	ended := finish(t, command(t, []string{"TORCH_DEVICE_BACKEND_AUTOLOAD=0"}, "as", " Gloo", "--", "sh", "-c", `echo "$GOMPI_AS $TORCH_DEVICE_BACKEND_AUTOLOAD $1"; exit 7`, "sh", "--help"))
	if ended.stdout != "gloo 1 --help\n" || ended.code != 7 {
		t.Errorf("the command ended as %+v", ended)
	}
}

func TestAsPrintsItsSettingsForAScript(t *testing.T) {
	contains(t, succeed(t, nil, "as", "gloo"), "export GOMPI_AS=gloo\n")
}

func TestAsRefusesWhatItCannotDo(t *testing.T) {
	for want, args := range map[string][]string{
		"name a library":     {"as", "--", "true"},
		`stand in for "ucc"`: {"as", "gloo,ucc", "--", "true"},
	} {
		ended := finish(t, command(t, nil, args...))
		if contains(t, ended.stderr, want); ended.code != 2 {
			t.Errorf("%v ended with code %d", args, ended.code)
		}
	}
}

func TestAsExitsLikeAShellWhenTheCommandCannotStart(t *testing.T) {
	for program, code := range map[string]int{"no-such-thing": 127, "/dev/null": 126} {
		ended := finish(t, command(t, nil, "as", "gloo", "--", program))
		if contains(t, ended.stderr, `cannot run "`+program); ended.code != code {
			t.Errorf("%s: exit code %d, want %d", program, ended.code, code)
		}
	}
}
