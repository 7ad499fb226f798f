package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/gompi/gompi/cmd/gompi/internal/launch"
	"github.com/gompi/gompi/internal/base/fault"
)

const defaultGrace = 5 * time.Second

func runCommand() *cobra.Command {
	var job launch.Job
	cmd := &cobra.Command{
		Use:   "run -n RANKS [flags] -- PROGRAM [ARGUMENT...]",
		Short: "Start the ranks of a program on this host",
		Long: `Start the ranks of any program on this host.

Each gets RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, MASTER_ADDR, a free MASTER_PORT
and a fresh GOMPI_SECRET. Output is labelled by rank, and rank 0 gets standard input.
Signals are forwarded. When a rank fails the rest are stopped, and its exit code is returned.
With --replace it is started again instead, with GOMPI_REPLACEMENT set, to join the others.

For several hosts use torchrun, mpirun or srun: gompi reads their variables.`,
		Example: "  gompi run -n 4 -- python train.py --epochs 3",
		RunE: func(cmd *cobra.Command, args []string) error {
			switch {
			case !cmd.Flags().Changed("ranks"):
				return fault.Argumentf("say how many ranks to start with -n, as in: gompi run -n 2 -- PROGRAM")
			case len(args) == 0:
				return fault.Argumentf("name a program to run, as in: gompi run -n 2 -- PROGRAM")
			case job.Replace < 0:
				return fault.Argumentf("--replace is %d, but cannot be negative", job.Replace)
			case job.Grace < 0:
				return fault.Argumentf("--grace is %v, but cannot be negative", job.Grace)
			}
			if err := checkRanks(job.Ranks); err != nil {
				return err
			}
			job.Command = args
			return launch.Run(job)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // flags after the program's name are the program's
	flags.IntVarP(&job.Ranks, "ranks", "n", 0, "number of ranks")
	flags.DurationVar(&job.Grace, "grace", defaultGrace, "time that ranks get to exit before they are killed")
	flags.BoolVar(&job.KeepGoing, "keep-going", false, "let the other ranks run on when one fails")
	flags.IntVar(&job.Replace, "replace", 0, "start up to this many replacements for ranks that fail")
	flags.BoolVar(&job.Plain, "no-label", false, "leave the labels off standard output")
	return cmd
}
