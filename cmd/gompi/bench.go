package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gompi/gompi/cmd/gompi/internal/bench"
	"github.com/gompi/gompi/cmd/gompi/internal/launch"
	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/pg"
)

const benchHelp = `Time an operation over a range of sizes, and check its results.

Collectives, with the flags and the 13 columns of nccl-tests:
  all_reduce reduce broadcast all_gather reduce_scatter all_to_all gather scatter
  sendrecv barrier
Between two ranks, as in the OSU benchmarks:
  latency bw bibw

H is host memory, the default, and D a CUDA device's: give one for all ranks or one for each.
Sizes may be written 4k, 1M, 1MiB or 1048576. Note that -n counts ranks, not iterations.
Without -n, this is one rank of a job that torchrun, mpirun, srun or gompi run started.`

// benchFlags holds what the bench command adds to a benchmark's options.
type benchFlags struct {
	bench.Options
	ranks, gpus, check, blocking int
	asJSON, asRank               bool
	plot                         string
}

func benchCommand() *cobra.Command {
	f := &benchFlags{Options: bench.Options{Min: 8, Max: 32 << 20}}
	cmd := &cobra.Command{
		Use:   "bench TEST [H|D...] [flags]",
		Short: "Time a collective, or traffic between two ranks",
		Long:  benchHelp,
		Example: `  gompi bench all_reduce -n 2 -b 8 -e 1M -f 2
  gompi bench all_gather -n 4 -g 1 -d bfloat16 --plot all_gather.svg
  gompi bench latency D H -n 2
  mpirun -n 16 gompi bench all_reduce -e 1G`,
		ValidArgs: bench.Tests(),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := f.settle(args, cmd.Flags().Changed); err != nil {
				return err
			}
			if cmd.Flags().Changed("ranks") && !f.asRank {
				return f.launch()
			}
			return f.join(cmd.Context(), cmd.OutOrStdout())
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.IntVarP(&f.ranks, "ranks", "n", 0, "start this many ranks on this host")
	flags.VarP(&f.Min, "minbytes", "b", "smallest size")
	flags.VarP(&f.Max, "maxbytes", "e", "largest size")
	flags.IntVarP(&f.Factor, "stepfactor", "f", 2, "multiply the size by this at each step")
	flags.VarP(&f.Step, "stepbytes", "i", "add this to the size at each step, in place of -f")
	flags.IntVar(&f.Iters, "iters", 20, "timed calls at each size")
	flags.IntVarP(&f.Warmup, "warmup_iters", "w", 5, "untimed calls before them")
	flags.StringVarP(&f.Type, "datatype", "d", "float", "int8, uint8, int32, uint32, int64, uint64, half, float, double, bfloat16, f8e4m3, f8e5m2 or all")
	flags.StringVarP(&f.Op, "op", "o", "sum", "sum, prod, max, min, avg, mulsum or all")
	flags.IntVarP(&f.Root, "root", "r", 0, "root of reduce, broadcast, gather and scatter")
	flags.IntVarP(&f.gpus, "ngpus", "g", 0, "1 for device memory on every rank, 0 for host memory")
	flags.IntVarP(&f.check, "check", "c", 1, "1 to count wrong elements, 0 not to")
	flags.IntVarP(&f.blocking, "blocking", "z", 0, "1 to wait for the stream after every call, 0 after the last")
	flags.IntVarP(&f.Average, "average", "a", 1, "time to report: 0 rank 0's, 1 the mean, 2 the least, 3 the greatest")
	flags.IntVarP(&f.Window, "window", "W", 64, "messages in flight in bw and bibw")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON in place of the table")
	flags.StringVar(&f.plot, "plot", "", "draw time and bandwidth in this SVG `file`")
	flags.BoolVar(&f.asRank, "as-rank", false, "be one of the ranks that -n started")
	flags.Lookup("as-rank").Hidden = true
	return cmd
}

// settle completes the options from the arguments and from flags that depend on each other.
func (f *benchFlags) settle(args []string, given func(flag string) bool) error {
	switch {
	case len(args) == 0:
		return fault.Argumentf("name a test: %s", strings.Join(bench.Tests(), ", "))
	case f.gpus != 0 && f.gpus != 1:
		return fault.Argumentf("-g is %d, but a rank has 0 GPUs or 1; start more ranks with -n", f.gpus)
	case f.check < 0 || f.blocking < 0:
		return fault.Argumentf("-c and -z take 0 or 1")
	case given("ngpus") && len(args) > 1:
		return fault.Argumentf("choose the memory with -g or with H and D, not both")
	case given("stepbytes") && (f.Step == 0 || given("stepfactor") && f.Factor != 1):
		return fault.Argumentf("step through the sizes either with -f, or with an -i above 0")
	case f.plot != "" && !strings.HasSuffix(strings.ToLower(f.plot), ".svg"):
		return fault.Argumentf("--plot writes SVG, so %q must end in .svg", f.plot)
	}
	f.Test, f.Type, f.Op = strings.ToLower(strings.TrimSpace(args[0])), strings.ToLower(f.Type), strings.ToLower(f.Op)
	f.Check, f.Blocking = f.check > 0, f.blocking > 0
	for _, memory := range args[1:] {
		f.Memory = append(f.Memory, strings.ToUpper(strings.TrimSpace(memory)))
	}
	if f.gpus == 1 {
		f.Memory = []string{"D"}
	}
	if !given("maxbytes") {
		f.Max = max(f.Max, f.Min)
	} else if !given("minbytes") {
		f.Min = min(f.Min, f.Max)
	}
	return nil
}

// launch starts this command again as every rank. It first looks for the mistakes that each of
// them would report.
func (f *benchFlags) launch() error {
	if err := checkRanks(f.ranks); err != nil {
		return err
	}
	if err := f.Validate(f.ranks); err != nil {
		return err
	}
	if _, err := config.Load(config.Overrides{Rank: new(0), Size: &f.ranks}); err != nil {
		return err
	}
	if err := f.CheckHost(f.ranks); err != nil {
		return err
	}
	if err := f.checkPlot(); err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return fmt.Errorf("cannot find this program to start the ranks: %w", err)
	}
	command := slices.Concat([]string{self, "--as-rank=true"}, os.Args[1:])
	return launch.Run(launch.Job{Ranks: f.ranks, Command: command, Grace: defaultGrace, Plain: true})
}

// checkPlot keeps a wrong path from coming to light only after the measurements.
func (f *benchFlags) checkPlot() error {
	if f.plot == "" {
		return nil
	}
	file, err := os.OpenFile(f.plot, os.O_WRONLY|os.O_CREATE, 0o666)
	if err != nil {
		return fault.Argumentf("--plot: %v", err)
	}
	return file.Close()
}

// join runs the benchmark as one rank. Rank 0 reports.
func (f *benchFlags) join(ctx context.Context, stdout io.Writer) (err error) {
	if err := f.Validate(0); err != nil {
		return err
	}
	if settings, err := config.Load(config.Overrides{}); err == nil && settings.Launch.Absent {
		return fault.Argumentf("no launcher started this process as a rank: add -n 2 to start two ranks here")
	}
	g, err := pg.Init(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if closeErr := g.Close(); err == nil {
			err = closeErr
		}
	}()
	table := io.Discard
	if g.Rank() == 0 && !f.asJSON {
		table = stdout
	}
	report, err := bench.Run(ctx, g, &f.Options, table)
	if err != nil || g.Rank() != 0 {
		return err
	}
	return f.deliver(report, stdout)
}

func (f *benchFlags) deliver(report *bench.Report, stdout io.Writer) error {
	if f.asJSON {
		if err := writeJSON(stdout, report); err != nil {
			return err
		}
	}
	if f.plot != "" {
		if err := os.WriteFile(f.plot, []byte(report.Plot()), 0o666); err != nil {
			return fmt.Errorf("--plot: %w", err)
		}
	}
	if report.Wrong > 0 {
		return fmt.Errorf("%d elements were wrong", report.Wrong)
	}
	return nil
}
