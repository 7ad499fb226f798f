package doctor

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/gompi/gompi/cmd/gompi/internal/bench"
	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/route"
	"github.com/gompi/gompi/internal/nvidia/cuda"
)

const trialTimeout = time.Minute

// Examine passes each section to show as soon as it is known. self is the gompi command.
func Examine(ctx context.Context, self string, show func(Section)) {
	show(cpu())
	show(interfaces())
	show(limits())
	section, devices := gpus()
	show(section)
	section, cfg, valid := settings()
	show(section)
	if valid {
		section, providers := fabrics(cfg.Transport)
		show(section)
		show(paths(cfg, devices))
		show(trials(ctx, self, len(devices) > 0, providers))
	}
	if valid && len(devices) > 0 {
		show(pairs(ctx, self, devices))
	}
}

func settings() (s Section, cfg config.Config, valid bool) {
	s.Title = "Settings"
	for _, entry := range slices.Sorted(slices.Values(os.Environ())) {
		switch name, value, _ := strings.Cut(entry, "="); {
		case strings.TrimSpace(value) == "":
		case name == "GOMPI_SECRET":
			s.add(name, "set, and not shown")
		case strings.HasPrefix(name, "GOMPI_"), strings.HasPrefix(name, "MASTER_"), strings.HasPrefix(name, "FI_"), name == "CUDA_VISIBLE_DEVICES":
			s.add(name, "%s", value)
		}
	}
	if len(s.Facts) == 0 {
		s.add("environment", "all defaults")
	}
	cfg, err := config.LoadUnranked(config.Overrides{})
	if err != nil {
		s.fail("environment", fault.Text(err))
		return s, cfg, false
	}
	if _, err := route.Offer(cfg.Interfaces); err != nil {
		s.fail("environment", fault.Text(err))
	}
	return s, cfg, true
}

func paths(cfg config.Config, devices []cuda.Info) Section {
	s := Section{Title: "Paths that a job would take"}
	host, device := "shared memory, since it is the fastest link between ranks that can share it", "none, since there is no GPU"
	network := "TCP"
	if cfg.Transport.UsesLibfabric() {
		network = "libfabric"
	}
	if cfg.HostID != "" {
		host += "; " + network + " to ranks with another GOMPI_HOST_ID"
	}
	if len(devices) > 0 {
		device = devicePath(devices, cfg.NoPeerAccess)
	}
	if cfg.Transport.SeparatesRanks() {
		host = fmt.Sprintf("%s, since GOMPI_TRANSPORT is %s", network, cfg.Transport)
		if len(devices) > 0 {
			device = "pinned host memory and " + host
		}
	}
	s.add("host memory", "%s", host)
	s.add("device memory", "%s", device)

	across := "TCP, from the address that reaches MASTER_ADDR, since GOMPI_INTERFACE is not set"
	if len(cfg.Interfaces) > 0 {
		across = "TCP on " + strings.Join(cfg.Interfaces, " and ") + ", as GOMPI_INTERFACE says"
	}
	if cfg.Transport.UsesLibfabric() {
		across = "libfabric's first provider above, set up over " + across
	}
	if cfg.Secret == "" {
		across += "; outside PyTorch, set GOMPI_SECRET first"
	}
	if cfg.Transport == config.SHM {
		across = "none, since GOMPI_TRANSPORT is shm"
	}
	s.add("across hosts", "%s", across)
	return s
}

func trials(ctx context.Context, self string, haveGPU bool, providers []string) Section {
	s := Section{Title: "Trials: all_reduce between two ranks"}
	type path struct {
		name, memory string
		env          []string
	}
	shm, tcp := []string{"GOMPI_TRANSPORT=shm"}, []string{"GOMPI_TRANSPORT=tcp"}
	all := []path{{"host, shared memory", "H", shm}, {"host, TCP", "H", tcp}, {"device, one host", "D", shm}, {"device, TCP", "D", tcp}}
	for _, provider := range providers {
		ofi := []string{"GOMPI_TRANSPORT=ofi", "GOMPI_ENCRYPT=off", "FI_PROVIDER=" + provider}
		all = append(all, path{"host, ofi " + provider, "H", ofi}, path{"device, ofi " + provider, "D", ofi})
	}
	for _, path := range all {
		if path.memory == "D" && !haveGPU {
			s.add(path.name, "skipped: no GPU")
		} else if result, err := trial(ctx, self, path.memory, path.env); err != nil {
			s.fail(path.name, err.Error())
		} else {
			s.add(path.name, "ok: %s", result)
		}
	}
	return s
}

func trial(ctx context.Context, self, memory string, env []string) (string, error) {
	report, _, err := runBench(ctx, self, slices.Concat(env, []string{"GOMPI_LOG=off"}), memory, "-b", "8", "-e", "1M", "-f", "131072")
	var times []string
	for _, row := range report.Rows {
		times = append(times, fmt.Sprintf("%d bytes in %.1f µs", row.Size, row.InPlace.Micros))
	}
	return list(times), err
}

// runBench runs a checked all_reduce between two ranks, and gives its log too. The ranks are
// processes of their own, so that a crash or a hang is a finding like any other.
func runBench(ctx context.Context, self string, env []string, args ...string) (report bench.Report, log string, err error) {
	ctx, cancel := context.WithTimeout(ctx, trialTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, self, append([]string{"bench", "all_reduce", "-n", "2", "--json"}, args...)...)
	cmd.Env = slices.Concat(os.Environ(), []string{"GOMPI_INTERFACE=", "GOMPI_TRACE="}, env)
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGTERM}
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	stdout, err := cmd.Output()
	if ctx.Err() != nil {
		return report, "", fmt.Errorf("no result within %v", trialTimeout)
	}
	if err != nil {
		for line := range strings.Lines(stderr.String()) {
			if !strings.Contains(line, "level=WARN") {
				return report, "", errors.New(strings.TrimSpace(line))
			}
		}
		return report, "", err
	}
	if err := json.Unmarshal(stdout, &report); err != nil {
		return report, "", fmt.Errorf("unreadable result: %w", err)
	}
	return report, stderr.String(), nil
}
