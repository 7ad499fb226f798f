package config

import (
	"log/slog"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/gompi/gompi/internal/base/fault"
)

// value is a setting's text, without the white space around it, and where it came from. Empty text
// means that the setting is unset.
type value struct{ source, text string }

// parser turns values into settings and keeps the first error.
type parser struct {
	getenv func(string) string
	err    error
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fault.Argumentf(format, args...)
	}
}

func (p *parser) reject(v value, want string) {
	p.fail("%s is %q, but must be %s", v.source, v.text, want)
}

func (p *parser) variable(name string) value { return value{name, p.getenv(name)} }

func (p *parser) setting(name string, override value) value {
	if override.source != "" {
		return override
	}
	return p.variable(name)
}

func (p *parser) integer(v value, least, most, unset int) int {
	if v.text == "" {
		return unset
	}
	n, err := strconv.Atoi(v.text)
	if err != nil || n < least || n > most {
		p.reject(v, "a whole number from "+strconv.Itoa(least)+" to "+strconv.Itoa(most))
		return unset
	}
	return n
}

func (p *parser) duration(v value, least, unset time.Duration) time.Duration {
	if v.text == "" {
		return unset
	}
	d, ok := ParseDuration(v.text)
	if !ok || d < least {
		p.reject(v, "a duration of at least "+least.String()+", such as 30 (seconds), 90s or 10m, or else none")
		return unset
	}
	return d
}

// compact removes the white space from text and puts it in lower case.
func compact(text string) string { return strings.ToLower(strings.Join(strings.Fields(text), "")) }

// choose reads one of several words. The first is the default.
func choose[T ~string](p *parser, v value, words ...T) T {
	word := T(compact(v.text))
	if slices.Contains(words, word) {
		return word
	}
	if word != "" {
		want := string(words[0])
		for _, other := range words[1 : len(words)-1] {
			want += ", " + string(other)
		}
		p.reject(v, want+" or "+string(words[len(words)-1]))
	}
	return words[0]
}

// list reads names that commas or white space separate, and leaves out repetitions.
func list(v value) (names []string) {
	for name := range strings.FieldsFuncSeq(v.text, func(r rune) bool { return r == ',' || unicode.IsSpace(r) }) {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (p *parser) address(v value) string {
	host := v.text
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	if _, err := netip.ParseAddr(host); err != nil && strings.ContainsAny(host, ":/ []") {
		p.reject(v, "a host name or an IP address, without a port")
	}
	return host
}

func (p *parser) logger(v value) *slog.Logger {
	switch choose(p, v, "warn", "error", "info", "debug", "off") {
	case "off":
		return slog.New(slog.DiscardHandler)
	case "debug":
		return newLogger(slog.LevelDebug)
	case "info":
		return newLogger(slog.LevelInfo)
	case "error":
		return newLogger(slog.LevelError)
	}
	return newLogger(slog.LevelWarn)
}

func (p *parser) tuning(v value) (t Tuning) {
	if v.text == "" {
		return t
	}
	for field := range strings.SplitSeq(compact(v.text), ",") {
		key, text, _ := strings.Cut(field, "=")
		n, err := strconv.ParseUint(text, 10, 32)
		switch {
		case err == nil && key == "slot" && n <= math.MaxInt32:
			t.SlotBytes = int(n)
		case err == nil && key == "counter":
			t.CounterStart = uint32(n)
		case err == nil && key == "cores" && n <= math.MaxInt32:
			t.Cores = int(n)
		default:
			p.reject(v, "of the form slot=BYTES,counter=START,cores=COUNT")
		}
	}
	return t
}
