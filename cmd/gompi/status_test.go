package main

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/gompi/gompi/cmd/gompi/internal/stuck"
	"github.com/gompi/gompi/internal/testkit/expect"
	"github.com/gompi/gompi/pg"
)

// beStuck is one of three ranks. After a broadcast, ranks 0 and 1 wait in an all_reduce that
// rank 2 never makes, since it waits for a message from rank 0.
func beStuck() {
	ctx := context.Background()
	g, err := pg.Init(ctx)
	if err != nil {
		log.Fatal(err)
	}
	xs := make([]float32, 1000)
	if err := pg.Broadcast(ctx, g, xs, 0); err != nil {
		log.Fatal(err)
	}
	fmt.Println(os.Getpid())
	if g.Rank() == 2 {
		log.Fatal(pg.Recv(ctx, g, xs, 0, 7))
	}
	log.Fatal(pg.AllReduce(ctx, g, xs, pg.Sum))
}

func TestStatusSaysWhoWaitsForWhom(t *testing.T) {
	job := start(t, command(t, nil, "run", "-n", "3", os.Args[0], "be-stuck"))
	pids := lastNumbers(t, slices.Sorted(slices.Values(job.read(3))))
	args := []string{"status", "--timeout", patience.String()}
	for _, pid := range pids {
		args = append(args, strconv.Itoa(pid))
	}
	var text string
	expect.Within(t, patience, "all ranks wait", func() bool {
		text = succeed(t, nil, args...)
		return strings.Contains(text, "ranks 0-1: waiting") && strings.Contains(text, "rank 2: waiting")
	})
	contains(t, text, "paths 1 ", "done  1: broadcast", "now   2: all_reduce", fmt.Sprintf("rank 1 (pid %d): 1 operations, 4000 bytes", pids[1]),
		"ranks 0-1: waiting for rank 2 in call 2 on VCI 0, which that rank has not made", "rank 2: waiting for rank 0 in recv")

	var report stuck.Report
	if err := json.Unmarshal([]byte(succeed(t, nil, append(args, "--json")...)), &report); err != nil {
		t.Fatal(err)
	}
	if len(report.Groups) != 1 || len(report.Groups[0].Ranks) != 3 || report.Groups[0].Ranks[2].Transfers[0].Peer != 0 {
		t.Errorf("got %+v", report)
	}

	_ = syscall.Kill(pids[2], syscall.SIGSTOP)
	expect.Within(t, patience, "status sees the stopped rank", func() bool {
		text = succeed(t, nil, append(args, "--timeout", (200*time.Millisecond).String())...)
		return strings.Contains(text, "rank 2: no record here") && strings.Contains(text, fmt.Sprintf("process %d is stopped", pids[2]))
	})
}
