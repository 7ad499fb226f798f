package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"al.essio.dev/pkg/shellescape"
	"github.com/spf13/cobra"

	"github.com/gompi/gompi/cmd/gompi/internal/launch"
	"github.com/gompi/gompi/internal/base/fault"
)

// standIn is a library whose place gompi can take.
type standIn struct {
	name     string
	effect   string                   // A line for the command's help.
	settings func() ([]string, error) // The environment that it needs beside GOMPI_AS, as NAME=value.
}

var standIns = []standIn{
	{"gloo", `every torch.distributed group that asks for the "gloo" backend is gompi's`, glooSettings},
	{"nccl", "every call of libnccl.so.2 is gompi's", ncclSettings},
	{"mpi4py", "`from mpi4py import MPI` gives gompi's, whether or not mpi4py is installed", mpi4pySettings},
}

// glooSettings makes sure that torch loads the backends of installed packages, and so gompi.
func glooSettings() ([]string, error) {
	return []string{"TORCH_DEVICE_BACKEND_AUTOLOAD=1"}, nil
}

func asCommand() *cobra.Command {
	var effects strings.Builder
	for _, s := range standIns {
		fmt.Fprintf(&effects, "  %-8s%s\n", s.name, s.effect)
	}
	return &cobra.Command{
		Use:   "as NAMES [-- COMMAND [ARGUMENT...]]",
		Short: "Run an unmodified program with gompi in place of another library",
		Long: `Run a command with gompi in place of the libraries that NAMES lists, with commas between them.

` + effects.String() + `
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
				if _, err := fmt.Fprintln(cmd.OutOrStdout(), "export", shellescape.Quote(setting)); err != nil {
					return err
				}
			}
			return nil
		},
	}
}

func standInSettings(list string) ([]string, error) {
	var known, names, settings []string
	for _, s := range standIns {
		known = append(known, s.name)
	}
	for name := range strings.SplitSeq(list, ",") {
		name = strings.ToLower(strings.TrimSpace(name))
		index := slices.Index(known, name)
		if index < 0 {
			return nil, fault.Argumentf("gompi cannot stand in for %q, only for %s", name, strings.Join(known, ", "))
		}
		if slices.Contains(names, name) {
			continue
		}
		needed, err := standIns[index].settings()
		if err != nil {
			return nil, err
		}
		names, settings = append(names, name), append(settings, needed...)
	}
	return append([]string{"GOMPI_AS=" + strings.Join(names, ",")}, settings...), nil
}

// execute replaces this process, so that signals, the terminal and the exit code are the command's own.
func execute(command, settings []string) error {
	path, err := exec.LookPath(command[0])
	if err != nil {
		return launch.Unstartable(command[0], err)
	}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		if err := os.Setenv(name, value); err != nil {
			return err
		}
	}
	return launch.Unstartable(command[0], syscall.Exec(path, command, os.Environ()))
}
