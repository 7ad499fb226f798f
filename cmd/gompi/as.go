package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/gompi/gompi/internal/base/fault"
)

// standIns lists the libraries that gompi can stand in for. The Python package reads GOMPI_AS.
var standIns = []string{"gloo"}

func asCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "as NAMES [-- COMMAND [ARGUMENT...]]",
		Short: "Run an unmodified program with gompi in place of another library",
		Long: `Run a command with gompi in place of the libraries that NAMES lists, with commas between them.

  gloo   every torch.distributed group that asks for the "gloo" backend is gompi's

The command may be a launcher. Without one, the settings are printed as lines for a job script.`,
		Example: "  gompi as gloo -- torchrun --nproc-per-node 4 train.py\n  eval \"$(gompi as gloo)\"",
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 || cmd.ArgsLenAtDash() == 0 {
				return fault.Argumentf("name a library to stand in for, as in: gompi as gloo -- COMMAND")
			}
			settings, err := standInSettings(args[0])
			if err != nil {
				return err
			}
			if len(args) > 1 {
				return execute(args[1:], settings)
			}
			for _, setting := range settings {
				if _, err := fmt.Fprintln(cmd.OutOrStdout(), "export", setting); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func standInSettings(list string) ([]string, error) {
	var names []string
	for name := range strings.SplitSeq(list, ",") {
		if name = strings.ToLower(strings.TrimSpace(name)); !slices.Contains(standIns, name) {
			return nil, fault.Argumentf("gompi cannot stand in for %q, only for %s", name, strings.Join(standIns, ", "))
		}
		names = append(names, name)
	}
	// torch loads gompi only if it loads the backends of installed packages at all.
	return []string{"GOMPI_AS=" + strings.Join(names, ","), "TORCH_DEVICE_BACKEND_AUTOLOAD=1"}, nil
}

// execute replaces this process, so that signals, the terminal and the exit code are the command's own.
func execute(command, settings []string) error {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return fault.Argumentf("cannot run %s: %w", command[0], err)
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return fault.Argumentf("cannot run %s: %w", command[0], syscall.Exec(path, command, os.Environ()))
}
