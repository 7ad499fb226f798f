package config

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

var (
	unlimited       = []string{"none", "never", "off"}
	spaceBesideUnit = regexp.MustCompile(`\s*([a-zµ]+)\s*`)
	// A text of this form that time.ParseDuration refuses is too long for a time.Duration.
	durationSyntax = regexp.MustCompile(`^\+?((\d+\.?\d*|\.\d+)(ns|us|µs|ms|s|m|h))+$`)
)

// ParseDuration reads a number of seconds, a duration with units, or a word such as "none".
// That word, and any duration that is longer, give NoTimeout.
func ParseDuration(text string) (d time.Duration, ok bool) {
	text = strings.ToLower(strings.TrimSpace(text))
	if slices.Contains(unlimited, text) {
		return NoTimeout, true
	}
	if seconds, err := strconv.ParseFloat(text, 64); err == nil {
		if seconds >= NoTimeout.Seconds() {
			return NoTimeout, true
		}
		text = strconv.FormatFloat(seconds, 'f', -1, 64) + "s"
	}
	text = spaceBesideUnit.ReplaceAllString(text, "$1")
	d, err := time.ParseDuration(text)
	if err != nil && durationSyntax.MatchString(text) {
		return NoTimeout, true
	}
	return min(d, NoTimeout), err == nil
}
