package mesh

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/gompi/gompi/internal/bootstrap/auth"
	"github.com/gompi/gompi/internal/bootstrap/config"
)

func TestMain(m *testing.M) {
	if os.Getenv(childVariable) != "" {
		runChild()
	}
	goleak.VerifyTestMain(m)
}

// job gives the settings of a one-host job that no other test shares.
func job(size int, edit ...func(*config.Config)) []config.Config {
	id := rand.Text()
	configs := make([]config.Config, size)
	for rank := range configs {
		configs[rank] = config.Default(rank, size)
		configs[rank].Launch.ID, configs[rank].Timeout = id, time.Minute
		for _, e := range edit {
			e(&configs[rank])
		}
	}
	return configs
}

func overTCP(c *config.Config) { c.Transport = config.TCP }

func overTLS(c *config.Config) { c.Transport, c.Encrypt = config.TCP, true }

func tryJoin(ctx context.Context, configs []config.Config) ([]*Node, []error) {
	nodes, errs := make([]*Node, len(configs)), make([]error, len(configs))
	var ranks sync.WaitGroup
	for i, cfg := range configs {
		ranks.Go(func() { nodes[i], errs[i] = Join(ctx, cfg) })
	}
	ranks.Wait()
	return nodes, errs
}

func join(t testing.TB, configs []config.Config) []*Node {
	t.Helper()
	nodes, errs := tryJoin(t.Context(), configs)
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	return nodes
}

func release(nodes []*Node) {
	for _, n := range nodes {
		n.Release()
	}
}

// greet serves a group by telling each dialler what arrived.
func greet(n *Node, group GroupID) (stop func()) {
	return n.Serve(group, func(from int, p Purpose, conn net.Conn) {
		_, _ = fmt.Fprint(conn, from, n.Rank(), p)
		_ = conn.Close()
	})
}

// call dials a rank that greets, and checks the greeting and the kind of connection.
func call(ctx context.Context, n *Node, to int, group GroupID) error {
	p := Purpose{Kind: uint8(to), Lane: uint16(300 + n.Rank()), Flow: uint8(n.Rank())}
	conn, err := n.Dial(ctx, to, group, p)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, unix := conn.(*net.UnixConn)
	_, tcp := conn.(*net.TCPConn)
	if n.encrypt {
		_, tcp = conn.(*auth.TLSConn)
	}
	if near := n.Member(to).Host == n.Member(n.Rank()).Host; unix != near || tcp == near {
		return fmt.Errorf("rank %d reached rank %d by a %T", n.Rank(), to, conn)
	}
	if got, err := io.ReadAll(conn); err != nil || string(got) != fmt.Sprint(n.Rank(), to, p) {
		return fmt.Errorf("rank %d heard %q, %w from rank %d", n.Rank(), got, err, to)
	}
	return nil
}

func checkAllPairs(t *testing.T, nodes []*Node) {
	t.Helper()
	for _, n := range nodes {
		defer greet(n, GroupID{1})()
	}
	for _, n := range nodes {
		for to := range nodes {
			if err := call(t.Context(), n, to, GroupID{1}); err != nil {
				t.Fatal(err)
			}
		}
	}
}
