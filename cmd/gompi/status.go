package main

import (
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gompi/gompi/cmd/gompi/internal/stuck"
	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/observe/status"
)

func statusCommand() *cobra.Command {
	var (
		asJSON  bool
		last    int
		timeout time.Duration
	)
	cmd := &cobra.Command{
		Use:   "status [PID...]",
		Short: "Show what this user's ranks are doing, and who waits for whom",
		Long: `Answer "why is my job stuck?" from another terminal.

For this user's jobs on this host, or only the given processes, show each rank's current
and last operations, and who is waiting for whom. Ranks answer while their program is
blocked, and need no setting. For a job in a container, run this in the container.`,
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case last < 0:
				return fault.Argumentf("--last is %d, but cannot be negative", last)
			case timeout <= 0:
				return fault.Argumentf("--timeout is %v, but must be positive", timeout)
			}
			pids := make([]int, len(args))
			for i, arg := range args {
				if pids[i], _ = strconv.Atoi(strings.TrimSpace(arg)); pids[i] <= 0 {
					return fault.Argumentf("%q is not a process ID", arg)
				}
			}
			processes, err := status.Query(timeout, pids...)
			if err != nil {
				return err
			}
			if len(pids) > 0 && len(processes) == 0 {
				return fault.Argumentf("no process of this user among %v has an open group; leave the IDs out to see all that have", pids)
			}
			report := stuck.Diagnose(processes)
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), report)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), report.Text(last))
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the full records as JSON")
	cmd.Flags().IntVar(&last, "last", 3, "finished calls to show for each VCI")
	cmd.Flags().DurationVar(&timeout, "timeout", time.Second, "time that processes get to answer")
	return cmd
}
