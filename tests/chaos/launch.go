package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"
)

const (
	// hang is how long a job may take. gompi's own timeout is far longer, so it cannot hide one.
	hang = time.Minute
	// stopTime is about how long a stopped rank stays so.
	stopTime = 300 * time.Millisecond
)

// outcome is how a rank ended.
type outcome struct {
	report
	err    error
	killed bool
	stderr strings.Builder
}

// launch runs a job's ranks as processes of this program.
func launch(j *job, env []string) []*outcome {
	ctx, cancel := context.WithTimeout(context.Background(), hang+time.Duration(j.Soak)*2*time.Millisecond)
	defer cancel()
	// On one machine the port only names the job. Holding it keeps the name this job's own.
	name, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return []*outcome{{err: err}}
	}
	defer func() { _ = name.Close() }()
	text, _ := json.Marshal(j.order)
	env = append(slices.Clip(env), rankVariable+"="+string(text), "MASTER_ADDR=127.0.0.1", fmt.Sprint("MASTER_PORT=", name.Addr().(*net.TCPAddr).Port),
		fmt.Sprint("WORLD_SIZE=", j.size()), "GOMPI_TIMEOUT=1h", "GORACE=atexit_sleep_ms=0")
	if j.tiny {
		env = append(env, "GOMPI_TEST_TUNING=slot=1024,counter=4294967270")
	}
	program, err := os.Executable()
	hosts := new(network)
	defer hosts.close()
	if err == nil && j.fault == cut {
		err = hosts.build(j)
	}
	if err != nil {
		return []*outcome{{err: err}}
	}
	outcomes := make([]*outcome, j.size())
	var ranks sync.WaitGroup
	for id, host := range j.hosts {
		cmd, env := exec.CommandContext(ctx, "/proc/self/exe"), slices.Clip(env)
		if cmd.Args = os.Args[:1]; j.fault == cut {
			cmd, env = hosts.hosts[host].Command(ctx, program), append(env, "MASTER_ADDR="+hosts.hosts[0].IPv4, "GOMPI_SECRET=chaos", "GOMPI_HEARTBEAT=2")
		}
		cmd.Env, outcomes[id] = append(env, fmt.Sprint("RANK=", id), fmt.Sprint("GOMPI_HOST_ID=host", host)), new(outcome)
		ranks.Go(func() { outcomes[id].follow(ctx, cmd, func() error { return hosts.cut(j) }) })
	}
	ranks.Wait()
	return outcomes
}

// follow runs a rank, and does what it asks for.
func (o *outcome) follow(ctx context.Context, cmd *exec.Cmd, cut func() error) {
	cmd.Stderr = &o.stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGQUIT) } // for the stacks
	cmd.WaitDelay, cmd.SysProcAttr = 5*time.Second, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if o.err = err; err != nil {
		return
	}
	for reports := json.NewDecoder(stdout); reports.Decode(&o.report) == nil; o.Stopping, o.Cutting = false, false {
		if o.Stopping {
			go keepGoing(cmd.Process)
		}
		if o.Cutting {
			err, o.Struck = cut(), time.Now()
		}
	}
	if o.err = errors.Join(err, cmd.Wait()); ctx.Err() != nil && o.err != nil {
		o.err = fmt.Errorf("hangs (%w)", o.err)
	} else if cmd.ProcessState != nil {
		o.killed = cmd.ProcessState.Sys().(syscall.WaitStatus).Signal() == syscall.SIGKILL
	}
}

// keepGoing undoes a stop whenever it comes.
func keepGoing(p *os.Process) {
	for time.Sleep(stopTime); p.Signal(syscall.SIGCONT) == nil; {
		time.Sleep(stopTime)
	}
}

func transcript(ranks []*outcome) string {
	var text strings.Builder
	for id, r := range ranks {
		fmt.Fprintf(&text, "--- rank %d: exit %v, error %q, group %v\n%s", id, r.err, r.Error, r.Group, &r.stderr)
	}
	return text.String()
}
