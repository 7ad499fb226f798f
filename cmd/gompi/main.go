// Command gompi starts, measures and inspects gompi jobs. docs/command.md is its manual.
package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gompi/gompi/cmd/gompi/internal/launch"
	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
)

func main() {
	root := &cobra.Command{
		Use:           "gompi",
		Short:         "Start, measure and inspect gompi jobs",
		Version:       version(),
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fault.Argumentf("%v; see `%s --help`", err, cmd.CommandPath())
	})
	cobra.EnableCaseInsensitive = true
	root.AddCommand(runCommand(), asCommand(), benchCommand(), doctorCommand(), statusCommand())
	for _, cmd := range root.Commands() {
		readLikeSettings(cmd)
	}
	root.InitDefaultHelpCmd()
	help, _, _ := root.Find([]string{"help"})
	help.Args = func(_ *cobra.Command, topic []string) error {
		_, _, err := root.Find(topic)
		return err
	}
	if err := root.Execute(); err != nil {
		text := fault.Text(err)
		if strings.HasPrefix(text, "unknown command") { // cobra spreads its suggestions over lines
			text = strings.Join(strings.Fields(text), " ")
		}
		fmt.Fprintln(os.Stderr, "gompi:", text)
		os.Exit(exitCode(err))
	}
}

func exitCode(err error) int {
	if failure, ok := errors.AsType[*launch.Failure](err); ok {
		return failure.Code
	}
	if errors.Is(err, fault.ErrArgument) {
		return 2
	}
	return 1
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}

func checkRanks(ranks int) error {
	if ranks < 1 || ranks > config.MaxRanks {
		return fault.Argumentf("-n is %d, but must be a number of ranks from 1 to %d", ranks, config.MaxRanks)
	}
	return nil
}

func writeJSON(w io.Writer, value any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(value)
}
