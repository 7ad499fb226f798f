package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/gompi/gompi/internal/bootstrap/config"
)

// readLikeSettings makes a command's flags take the forms that settings do.
func readLikeSettings(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { flag.Value = tolerantValue{flag.Value} })
}

// A tolerantValue ignores the white space around a value, and reads a duration as settings do.
type tolerantValue struct{ pflag.Value }

func (v tolerantValue) Set(text string) error {
	text = strings.TrimSpace(text)
	switch v.Type() {
	case "bool":
		text = strings.ToLower(text)
	case "duration":
		d, ok := config.ParseDuration(text)
		if !ok {
			return errors.New("write a duration as 30 (seconds), 90s or 10m")
		}
		text = d.String()
	}
	return v.Value.Set(text)
}
