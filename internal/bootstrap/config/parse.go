package config

import (
	"log/slog"
	"math"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/gompi/gompi/internal/base/fault"
)

// value is a setting's text and where it came from. Empty text means unset.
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
	n, err := strconv.Atoi(strings.TrimSpace(v.text))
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
	text := strings.TrimSpace(v.text)
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		text += "s"
	}
	d, err := time.ParseDuration(text)
	if err != nil || d < least {
		p.reject(v, "a duration of at least "+least.String()+", such as 30 (seconds), 90s or 10m")
		return unset
	}
	return min(d, NoTimeout)
}

func (p *parser) transport(v value) Transport {
	switch t := Transport(strings.ToLower(v.text)); t {
	case Auto, SHM, TCP:
		return t
	case "":
	default:
		p.reject(v, "auto, shm or tcp")
	}
	return Auto
}

func (p *parser) address(v value) string {
	host := strings.TrimSpace(v.text)
	if strings.HasPrefix(host, "[") && strings.HasSuffix(host, "]") {
		host = host[1 : len(host)-1]
	}
	if _, err := netip.ParseAddr(host); err != nil && strings.ContainsAny(host, ":/ []") {
		p.reject(v, "a host name or an IP address, without a port")
	}
	return host
}

func (p *parser) logger(v value) *slog.Logger {
	switch strings.ToLower(v.text) {
	case "off":
		return slog.New(slog.DiscardHandler)
	case "debug":
		return newLogger(slog.LevelDebug)
	case "info":
		return newLogger(slog.LevelInfo)
	case "warn":
		return newLogger(slog.LevelWarn)
	case "error", "":
	default:
		p.reject(v, "error, warn, info, debug or off")
	}
	return newLogger(slog.LevelError)
}

func (p *parser) tuning(v value) (t Tuning) {
	if v.text == "" {
		return t
	}
	for field := range strings.SplitSeq(v.text, ",") {
		key, text, _ := strings.Cut(field, "=")
		n, err := strconv.ParseUint(text, 10, 32)
		switch {
		case err == nil && key == "slot" && n <= math.MaxInt32:
			t.SlotBytes = int(n)
		case err == nil && key == "counter":
			t.CounterStart = uint32(n)
		default:
			p.reject(v, "of the form slot=BYTES,counter=START")
		}
	}
	return t
}
