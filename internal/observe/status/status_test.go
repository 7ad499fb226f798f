package status

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/gompi/gompi/internal/observe/record"
)

func TestMain(m *testing.M) {
	if os.Getenv("STATUS_TEST_CHILD") != "" {
		Publish(func() record.Rank { return record.Rank{Group: "child"} })
		fmt.Println("published")
		_, _ = io.Copy(io.Discard, os.Stdin)
		return
	}
	goleak.VerifyTestMain(m)
}

func query(t *testing.T, timeout time.Duration, pid int) []Process {
	t.Helper()
	processes, err := Query(timeout, pid)
	if err != nil {
		t.Fatal(err)
	}
	return processes
}

func TestGroupsComeAndGo(t *testing.T) {
	first := record.Rank{Group: "a", Rank: 1, Size: 2, VCIs: []record.VCI{{Issued: 3, Last: []record.Call{{Seq: 3, Chain: 1 << 63}}}}}
	second := record.Rank{Group: "b", Size: 3}
	expect := func(want ...Process) {
		t.Helper()
		if got := query(t, time.Minute, os.Getpid()); !reflect.DeepEqual(got, want) {
			t.Fatalf("got %+v, want %+v", got, want)
		}
	}
	for range 2 {
		withdrawFirst := Publish(func() record.Rank { return first })
		withdrawSecond := Publish(func() record.Rank { return second })
		expect(Process{PID: os.Getpid(), Ranks: []record.Rank{first, second}})
		withdrawFirst()
		withdrawFirst()
		expect(Process{PID: os.Getpid(), Ranks: []record.Rank{second}})
		withdrawSecond()
		expect()
	}
}

func TestStoppedProcess(t *testing.T) {
	child := exec.CommandContext(t.Context(), os.Args[0])
	child.Env = append(os.Environ(), "STATUS_TEST_CHILD=1")
	_, _ = child.StdinPipe()
	stdout, _ := child.StdoutPipe()
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = child.Wait() })
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatal(err)
	}
	pid := child.Process.Pid
	_ = child.Process.Signal(syscall.SIGSTOP)
	if _, err := syscall.Wait4(pid, nil, syscall.WUNTRACED, nil); err != nil {
		t.Fatal(err)
	}
	if got := query(t, 50*time.Millisecond, pid); len(got) != 1 || !strings.Contains(got[0].Problem, "stopped by a signal") {
		t.Fatalf("a stopped process gave %+v", got)
	}
	_ = child.Process.Signal(syscall.SIGCONT)
	if got := query(t, time.Minute, pid); len(got) != 1 || len(got[0].Ranks) != 1 || got[0].Ranks[0].Group != "child" {
		t.Fatalf("a resumed process gave %+v", got)
	}
}

func TestOnlyOwnListenersAreAsked(t *testing.T) {
	const table = `Num       RefCount Protocol Flags    Type St Inode Path
0000000000000000: 00000002 00000000 00010000 0001 01 100 @gompi-status-7-41-AB
0000000000000000: 00000003 00000000 00000000 0001 03 101 @gompi-status-7-41-AB
0000000000000000: 00000002 00000000 00010000 0001 01 102 @gompi-status-77-42-AB
0000000000000000: 00000002 00000000 00010000 0001 01 103 /run/other.sock
0000000000000000: 00000002 00000000 00010000 0001 01 104 43
0000000000000000: 00000002 00000000 00010000 0001 01 105
`
	want := []socket{{"@gompi-status-7-41-AB", 41}}
	if got := listeners(table, "@gompi-status-7-"); !reflect.DeepEqual(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}
