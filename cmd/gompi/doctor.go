package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gompi/gompi/cmd/gompi/internal/doctor"
	"github.com/gompi/gompi/internal/base/fault"
)

func doctorCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Describe this host and try every path that data can take on it",
		Long: `Print the CPU's features, the network interfaces, limits, the CUDA driver, the GPUs
with their links, and libfabric's providers. Say which path a job would take, and why.
Then run a small all_reduce between two processes on each path that is available,
and on each pair of GPUs, with its latency, its bandwidth and the path that it took.

The exit code is 1 if a setting is malformed or a trial fails. Having no GPU is no failure,
and neither is having no libfabric, unless GOMPI_TRANSPORT asks for it.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fault.Argumentf("doctor takes no arguments, but got %q", args[0])
			}
			self, err := os.Executable()
			if err != nil {
				return fmt.Errorf("cannot find this program to start the trials: %w", err)
			}
			var sections []doctor.Section
			var failed []string
			doctor.Examine(cmd.Context(), self, func(section doctor.Section) {
				sections = append(sections, section)
				for _, fact := range section.Facts {
					if fact.Failed {
						failed = append(failed, fact.Name)
					}
				}
				if !asJSON {
					_, _ = fmt.Fprintln(cmd.OutOrStdout(), section)
				}
			})
			if asJSON {
				if err := writeJSON(cmd.OutOrStdout(), sections); err != nil {
					return err
				}
			}
			if len(failed) > 0 {
				return fmt.Errorf("these checks failed: %s", strings.Join(failed, "; "))
			}
			return nil
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return cmd
}
