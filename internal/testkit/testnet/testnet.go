// Package testnet gives tests several hosts on one machine.
//
// Each host has its own network, host name and /etc/hosts, and an eth0 on a switch that leads
// nowhere else. The namespaces have no names and are held by child processes, so nothing outlives
// the test, even one that is killed. It needs util-linux and iproute2, and root or user namespaces.
package testnet

import (
	"bufio"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
)

// Owner is the part of testing.TB that a network needs. Fatal and Skipf do not return.
type Owner interface {
	Helper()
	Cleanup(func())
	TempDir() string
	Fatal(args ...any)
	Skipf(format string, args ...any)
}

// A Network is a switch and the hosts on it.
type Network struct {
	hub   *Host
	hosts int
}

// A Host is a set of namespaces.
type Host struct {
	Name       string
	IPv4, IPv6 string // of eth0, in 10.77.0.0/24 and fd77::/64

	t         Owner
	pid       int // of the process that holds the namespaces
	hostsFile string
	hub       *Host
	port      string // The switch's end of eth0.
}

// New makes an empty network, or skips the test where that cannot be done.
func New(t Owner) *Network {
	t.Helper()
	var flags []string
	if os.Geteuid() != 0 {
		flags = []string{"--user", "--map-root-user"}
	}
	hub := &Host{Name: "switch", t: t}
	err := hub.start(exec.Command("unshare", holder(flags...)...))
	if err == nil {
		err = hub.try("ip link add switch up type bridge; ip link add trial0 type veth peer name trial1; ip link del trial0")
	}
	if err != nil {
		t.Skipf("cannot make network namespaces here: %v", err)
	}
	return &Network{hub: hub}
}

func holder(flags ...string) []string {
	return append(flags, "--net", "--uts", "--mount", "sh", "-c", "echo ready; exec cat")
}

// start runs the holder, which ends when its input closes.
func (h *Host) start(cmd *exec.Cmd) error {
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	cmd.Stderr = cmd.Stdout
	if err := cmd.Start(); err != nil {
		return err
	}
	h.t.Cleanup(func() {
		_ = input.Close()
		_ = cmd.Wait()
	})
	if line, _ := bufio.NewReader(output).ReadString('\n'); line != "ready\n" {
		return fmt.Errorf("%s: %s", cmd, line)
	}
	h.pid = cmd.Process.Pid
	return nil
}

// AddHost adds a host whose name is in no /etc/hosts, not even its own.
func (n *Network) AddHost(name string) *Host {
	t := n.hub.t
	t.Helper()
	n.hosts++
	h := &Host{
		Name: name, IPv4: fmt.Sprint("10.77.0.", n.hosts), IPv6: fmt.Sprint("fd77::", n.hosts),
		t: t, hostsFile: filepath.Join(t.TempDir(), "hosts"), hub: n.hub, port: fmt.Sprint("port", n.hosts),
	}
	if err := h.start(n.hub.Command(context.Background(), "unshare", holder()...)); err != nil {
		t.Fatal(err)
	}
	n.hub.Run(fmt.Sprintf("ip link add %s up master switch type veth peer name eth0 netns %d", h.port, h.pid))
	h.SetHosts("")
	h.Run(fmt.Sprintf("hostname %s; mount --bind '%s' /etc/hosts; ip link set lo up; ip link set eth0 up; ip addr add %s/24 dev eth0",
		name, h.hostsFile, h.IPv4))
	if h.try("ip addr add "+h.IPv6+"/64 dev eth0 nodad") != nil {
		h.IPv6 = "" // the kernel has no IPv6
	}
	return h
}

// Command is exec.CommandContext on the host. The process is the program itself, not a parent of it.
func (h *Host) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	dir, _ := os.Getwd()
	enter := []string{"--target", strconv.Itoa(h.pid), "--net", "--uts", "--mount", "--wd=" + dir}
	if os.Geteuid() != 0 {
		enter = append(enter, "--user", "--preserve-credentials")
	}
	return exec.CommandContext(ctx, "nsenter", append(append(enter, program), args...)...)
}

// Run runs a shell script on the host, and returns if every command in it succeeds.
func (h *Host) Run(script string) {
	h.t.Helper()
	if err := h.try(script); err != nil {
		h.t.Fatal(err)
	}
}

func (h *Host) try(script string) error {
	cmd := h.Command(context.Background(), "sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+script)
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s on %s: %w: %s", script, h.Name, err, strings.TrimSpace(string(output)))
	}
	return nil
}

// SetHosts replaces what the host's /etc/hosts says beyond localhost.
func (h *Host) SetHosts(lines string) {
	h.t.Helper()
	if err := os.WriteFile(h.hostsFile, []byte("127.0.0.1 localhost\n"+lines+"\n"), 0o644); err != nil {
		h.t.Fatal(err)
	}
}

// Drop has the host silently drop the incoming packets that an nftables expression matches. It
// skips the test where there is no nftables.
func (h *Host) Drop(expression string) {
	h.t.Helper()
	h.filter(expression + " drop")
}

// Reject is Drop that refuses TCP connections aloud.
func (h *Host) Reject(expression string) {
	h.t.Helper()
	h.filter(expression + " reject with tcp reset")
}

// AlterTLS has the host overwrite four bytes in each incoming packet that begins a TLS record.
func (h *Host) AlterTLS() {
	h.t.Helper()
	// The offsets are in bits, and the TCP header has 32 bytes.
	h.filter("meta l4proto tcp @th,256,24 0x170303 @th,320,32 set 0")
}

func (h *Host) filter(rule string) {
	h.t.Helper()
	if err := h.try("nft 'add table inet test; add chain inet test in { type filter hook input priority 0; }'"); err != nil {
		h.t.Skipf("cannot use nftables here: %v", err)
	}
	h.Run("nft 'add rule inet test in " + rule + "'")
}

// Cut parts the host from the others without a word to either side.
func (h *Host) Cut() {
	h.t.Helper()
	h.Drop("iifname eth0")
	h.Run("nft 'add chain inet test out { type filter hook postrouting priority 0; }; add rule inet test out oifname eth0 drop'")
}

// Ignore has the host silently drop all that comes from another.
func (h *Host) Ignore(other *Host) {
	h.t.Helper()
	if h.Drop("ip saddr " + other.IPv4); other.IPv6 != "" {
		h.Drop("ip6 saddr " + other.IPv6)
	}
}

// Heal undoes all that was done to the host's packets.
func (h *Host) Heal() {
	h.t.Helper()
	if err := h.try("nft 'add table inet test; delete table inet test'"); err != nil {
		h.t.Skipf("cannot use nftables here: %v", err)
	}
}

// Throttle limits the rate at which the host receives, behind a queue in the switch that can hold a
// packet up for latency. Both are in the units of tc.
func (h *Host) Throttle(rate, latency string) {
	h.t.Helper()
	if err := h.hub.try(fmt.Sprintf("tc qdisc add dev %s root tbf rate %s burst 16kb latency %s", h.port, rate, latency)); err != nil {
		h.t.Skipf("cannot shape traffic here: %v", err)
	}
}
