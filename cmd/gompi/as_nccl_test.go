package main

import (
	"os"
	"path/filepath"
	"testing"
)

// installPackage makes a Python package with empty files, and gives the environment that finds it.
func installPackage(t *testing.T, site string, files ...string) (directory string, env []string) {
	directory = filepath.Join(t.TempDir(), site, "gompi")
	if err := os.MkdirAll(directory, 0o755); err != nil {
		t.Fatal(err)
	}
	for _, name := range append(files, "__init__.py") {
		if err := os.WriteFile(filepath.Join(directory, name), nil, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return directory, []string{"PYTHONPATH=" + filepath.Dir(directory)}
}

func TestAsNCCLPreloadsTheStandInAfterOtherLibraries(t *testing.T) {
	directory, env := installPackage(t, "site", "libnccl.so.2")
	settings := succeed(t, append(env, "LD_PRELOAD=/absent/libnccl.so.2 libm.so.6"), "as", "nccl")
	for _, prefix := range []string{"LD_PRELOAD=libm.so.6:", "VLLM_NCCL_SO_PATH=", "SGLANG_NCCL_SO_PATH="} {
		contains(t, settings, prefix+directory+"/libnccl.so.2")
	}
}

func TestAsNCCLRefusesAnInstallationThatCannotBePreloaded(t *testing.T) {
	_, incomplete := installPackage(t, "site")
	_, spaced := installPackage(t, "my site", "libnccl.so.2")
	for want, env := range map[string][]string{"lacks its stand-in for NCCL": incomplete, "without spaces": spaced} {
		ended := finish(t, command(t, env, "as", "nccl", "--", "true"))
		if contains(t, ended.stderr, want); ended.code != 2 {
			t.Errorf("with %v the command ended with code %d", env, ended.code)
		}
	}
}
