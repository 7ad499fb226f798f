package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gompi/gompi/internal/base/fault"
)

// mpi4pySettings puts a package called mpi4py first on Python's path, ahead of any that is installed.
func mpi4pySettings() ([]string, error) {
	directory, err := packageDirectory()
	if err != nil {
		return nil, err
	}
	folder := filepath.Join(directory, "_stand_ins", "mpi", "path")
	if _, err := os.Stat(filepath.Join(folder, "mpi4py")); err != nil {
		return nil, fault.Argumentf("this installation of gompi lacks its stand-in for mpi4py: %w", err)
	}
	if strings.ContainsRune(folder, os.PathListSeparator) {
		return nil, fault.Argumentf("PYTHONPATH cannot name %q: install gompi under a path without colons", folder)
	}
	others := slices.DeleteFunc(filepath.SplitList(os.Getenv("PYTHONPATH")), func(entry string) bool { return entry == folder })
	return []string{"PYTHONPATH=" + strings.Join(append([]string{folder}, others...), string(os.PathListSeparator))}, nil
}
