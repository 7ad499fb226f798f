package launch

import (
	"bytes"
	"crypto/rand"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"
)

type socket struct{ network, address string }

// listeners lists the sockets on which p listens, and no other process's.
func listeners(t *testing.T, p *process) (found []socket) {
	proc := fmt.Sprint("/proc/", p.pid)
	owned := map[string]bool{}
	descriptors, _ := filepath.Glob(proc + "/fd/*")
	for _, fd := range descriptors {
		target, _ := os.Readlink(fd)
		owned[target] = true
	}
	for _, table := range []string{"unix", "tcp", "tcp6"} {
		text, _ := os.ReadFile(proc + "/net/" + table)
		for line := range strings.Lines(string(text)) {
			switch f := strings.Fields(line); {
			case table == "unix" && len(f) == 8 && f[3] == "00010000" && owned["socket:["+f[6]+"]"]:
				found = append(found, socket{"unix", f[7]})
			case table != "unix" && f[3] == "0A" && owned["socket:["+f[9]+"]"]:
				host, hexPort, _ := strings.Cut(f[1], ":")
				if host != "0100007F" {
					t.Fatalf("a job on one machine listens beyond loopback: %s", line)
				}
				number, _ := strconv.ParseUint(hexPort, 16, 16)
				found = append(found, socket{"tcp", fmt.Sprint("127.0.0.1:", number)})
			}
		}
	}
	return found
}

// pester sends junk to each listener of p and leaves idle connections there. It counts listeners by network.
func pester(t *testing.T, p *process) map[string]int {
	noise := make([]byte, 1<<16)
	_, _ = mathrand.NewChaCha8([32]byte{1}).Read(noise)
	junk := [][]byte{
		noise, bytes.Repeat([]byte{0xff}, 1<<20), []byte("GET / HTTP/1.1\r\n\r\n"), []byte("PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"),
		append([]byte("gompi/1\r\n\r\n"), noise...), append([]byte("gompi/2\r\n\r\n"), noise...), []byte("gompi/1\r\n\r\nhalf"),
	}
	count := map[string]int{}
	for _, s := range listeners(t, p) {
		count[s.network]++
		for i := range 300 {
			conn, err := net.Dial(s.network, s.address)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = conn.Close() })
			if i < len(junk) {
				_ = conn.SetDeadline(time.Now().Add(200 * time.Millisecond))
				_, _ = conn.Write(junk[i])
			}
		}
	}
	return count
}

// localJob gives the variables of a one-host job. Its port only names a Unix socket.
func localJob(env ...string) []string {
	return append([]string{"MASTER_ADDR=127.0.0.1", port, "TORCHELASTIC_RUN_ID=" + rand.Text(), "GOMPI_LOG=debug"}, env...)
}

func TestStrangersDoNotDisturbAJob(t *testing.T) {
	env := localJob(secret, "GOMPI_TRANSPORT=tcp", modeVariable+"=busy")
	first := startRank(t, here{}, 0, 2, env...)
	first.await("rank=0")
	if count := pester(t, first); count["unix"] == 0 {
		t.Fatalf("found no rendezvous among %v", count)
	}
	startRank(t, here{}, 1, 2, append(env, "GOMPI_SECRET=a guess")...).wantFailure("was not admitted")

	second := startRank(t, here{}, 1, 2, env...)
	for _, p := range []*process{first, second} {
		p.await("running")
		if count := pester(t, p); count["unix"] == 0 || count["tcp"] == 0 {
			t.Fatalf("found listeners %v", count)
		}
	}
	_ = first.input.Close()
	wantFinished(t, 2, first, second)
}

func TestIdleConnectionsLeaveDescriptorsForNewGroups(t *testing.T) {
	env := localJob("GOMPI_TRANSPORT=tcp", "WORLD_SIZE=2", modeVariable+"=many groups")
	var ranks []*process
	for rank := range 2 {
		ranks = append(ranks, start(t, here{}, append(env, fmt.Sprint("RANK=", rank)), "sh", "-c", `ulimit -n 256; exec "$0"`, self(t)))
	}
	for _, p := range ranks {
		p.await("running")
		pester(t, p)
	}
	for _, p := range ranks {
		_ = p.input.Close()
	}
	wantFinished(t, 2, ranks...)
}

func TestOneHostOpensNoPort(t *testing.T) {
	for _, ticket := range []string{"", "new"} {
		p := startRank(t, here{}, 0, 2, localJob(secret, "MASTER_ADDR=alpha", "LOCAL_WORLD_SIZE=2", "LAUNCH_TEST_TICKET="+ticket)...)
		p.await("rank=0")
		if found := fmt.Sprint(listeners(t, p)); !strings.Contains(found, "unix") || strings.Contains(found, "tcp") {
			t.Errorf("listens on %s", found)
		}
	}
}

func TestWithoutASecretOnlyTheSameUserJoins(t *testing.T) {
	asNobody := []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
	if err := exec.Command(asNobody[0], append(asNobody[1:], "true")...).Run(); err != nil || os.Geteuid() != 0 {
		t.Skipf("cannot act as another user: %v", err)
	}
	env := localJob()
	first := startRank(t, here{}, 0, 2, env...)
	first.await("rank=0")
	start(t, here{}, append(env, "RANK=1", "WORLD_SIZE=2"), append(asNobody, publicCopy(t))...).wantFailure("another user")
	wantFinished(t, 2, first, startRank(t, here{}, 1, 2, env...))
}

// publicCopy puts the program where any user can run it.
func publicCopy(t *testing.T) string {
	dir := t.TempDir()
	path := filepath.Join(dir, "program")
	if output, err := exec.Command("sh", "-ec", `cp "$0" "$1"; chmod 755 "$1" "$2" "$2/.."`, self(t), path, dir).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	return path
}
