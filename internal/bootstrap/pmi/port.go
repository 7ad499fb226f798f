// Package pmi asks a launcher for the size of its job, where the launcher does not put that in
// the environment. It speaks PMI-1 on a TCP port (port.go) and PMIx through libpmix (pmix.go).
package pmi

import (
	"bufio"
	"cmp"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/route"
)

const answerTime = 30 * time.Second

// A Place is a process's position in its job.
type Place struct {
	Rank, Size int
	LocalSize  int // It counts the ranks on this host, and is 0 if the launcher does not say.
}

// AskPort asks the PMI-1 server at address about the process that it knows by id.
func AskPort(address, id string) (place Place, err error) {
	// The server runs on this host, whose name need not resolve.
	if host, port, err := net.SplitHostPort(address); err == nil && route.IsOwnName(host) {
		address = net.JoinHostPort("127.0.0.1", port)
	}
	conn, err := net.DialTimeout("tcp", address, answerTime)
	if err != nil {
		return Place{}, err
	}
	defer func() { _ = conn.Close() }()
	_ = conn.SetDeadline(time.Now().Add(answerTime))

	answers := bufio.NewScanner(conn)
	values, err := request(conn, answers, "cmd=initack pmiid="+id, "debug")
	if err != nil {
		return Place{}, err
	}
	// A launcher takes a connection that ends without this for a crash, and kills the job.
	if _, err := request(conn, answers, "cmd=finalize", "cmd"); err != nil {
		return Place{}, err
	}
	rank, rankErr := strconv.Atoi(values["rank"])
	size, sizeErr := strconv.Atoi(values["size"])
	return Place{Rank: rank, Size: size}, cmp.Or(rankErr, sizeErr)
}

// request sends one line, and collects the KEY=VALUE words of the answer until it has the key last.
func request(conn io.Writer, answers *bufio.Scanner, line, last string) (map[string]string, error) {
	if _, err := fmt.Fprintln(conn, line); err != nil {
		return nil, err
	}
	values := map[string]string{}
	for values[last] == "" {
		if !answers.Scan() {
			return nil, cmp.Or(answers.Err(), io.ErrUnexpectedEOF)
		}
		for word := range strings.FieldsSeq(answers.Text()) {
			key, value, _ := strings.Cut(word, "=")
			values[key] = value
		}
	}
	return values, nil
}
