package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gompi/gompi/internal/base/fault"
)

// ncclSettings leads every way of finding NCCL to the stand-in. Only a preloaded library goes before
// torch's RPATH, and it also answers to dlopen("libnccl.so.2"). vLLM and SGLang may open a path.
func ncclSettings() ([]string, error) {
	directory, err := packageDirectory()
	if err != nil {
		return nil, err
	}
	library := filepath.Join(directory, "libnccl.so.2")
	if _, err := os.Stat(library); err != nil {
		return nil, fault.Argumentf("this installation of gompi lacks its stand-in for NCCL: %w", err)
	}
	if strings.ContainsFunc(library, separatesPreloads) {
		return nil, fault.Argumentf("LD_PRELOAD cannot name %q: install gompi under a path without spaces and colons", library)
	}
	// The user's libraries stay first, as a sanitizer must be.
	preloads := strings.FieldsFunc(os.Getenv("LD_PRELOAD"), separatesPreloads)
	preloads = slices.DeleteFunc(preloads, func(path string) bool { return strings.HasPrefix(filepath.Base(path), "libnccl.so") })
	return []string{
		"LD_PRELOAD=" + strings.Join(append(preloads, library), ":"),
		"VLLM_NCCL_SO_PATH=" + library,
		"SGLANG_NCCL_SO_PATH=" + library,
	}, nil
}

func separatesPreloads(r rune) bool { return r == ':' || r == ' ' }
