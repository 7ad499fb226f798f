package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/gompi/gompi/internal/base/fault"
)

// locatePackage prints the package's directory without importing it. It leaves out the working
// directory, where only `python -c` would look.
const locatePackage = `import importlib.util, sys
sys.path = [entry for entry in sys.path if entry]
print(importlib.util.find_spec("gompi").origin)`

// packageDirectory finds the installed Python package. It asks the interpreter that was installed
// beside this command and then the one on PATH, which knows of editable installs and PYTHONPATH.
func packageDirectory() (string, error) {
	self, err := os.Executable()
	if err != nil {
		return "", fault.New(fault.ErrSystem, "cannot find the gompi command's own file: %w", err)
	}
	programs := filepath.Dir(self)
	for _, python := range []string{filepath.Join(programs, "python3"), "python3"} {
		output, err := exec.Command(python, "-c", locatePackage).Output()
		if file := strings.TrimSpace(string(output)); err == nil && filepath.Base(file) == "__init__.py" {
			return filepath.Abs(filepath.Dir(file))
		}
	}
	// `pip install --target` puts the package beside the directory of programs.
	beside := filepath.Join(filepath.Dir(programs), "gompi")
	if _, err := os.Stat(filepath.Join(beside, "__init__.py")); err == nil {
		return beside, nil
	}
	return "", fault.Argumentf("cannot find gompi's Python package: install the wheel, and activate the environment that has it")
}
