package control

import (
	"crypto/rand"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/bootstrap/mesh"
	"github.com/gompi/gompi/internal/observe/record"
)

// outcomes is a Handler that passes on why each attempt failed, or nil for a connection.
type outcomes chan error

func (o outcomes) Connected(_ int, _ mesh.Purpose, conn net.Conn) { o <- conn.Close() }
func (o outcomes) Refused(_ int, _ mesh.Purpose, err error)       { o <- err }
func (o outcomes) Record() record.Rank                            { return record.Rank{} }

func (o outcomes) next(t *testing.T) error {
	t.Helper()
	select {
	case err := <-o:
		return err
	case <-time.After(30 * time.Second):
		t.Fatal("the attempt neither connects nor gives up")
		return nil
	}
}

func joinPair(t *testing.T) (nodes [2]*mesh.Node) {
	id, errs := rand.Text(), make([]error, len(nodes))
	var ranks sync.WaitGroup
	for rank := range nodes {
		cfg := config.Default(rank, len(nodes))
		cfg.Launch.ID, cfg.Timeout = id, time.Minute
		ranks.Go(func() { nodes[rank], errs[rank] = mesh.Join(t.Context(), cfg) })
	}
	ranks.Wait()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
	for _, node := range nodes {
		t.Cleanup(node.Release)
	}
	return nodes
}

func TestEitherRankConnectsAfterTheOtherHasGivenUp(t *testing.T) {
	for first := range 2 {
		nodes, second := joinPair(t), 1-first
		group, flow := mesh.GroupID{1}, mesh.Purpose{Kind: ForData, Flow: 1}
		heard := [2]outcomes{make(outcomes, 2), make(outcomes, 2)}
		var connectors [2]*Connector
		for rank, node := range nodes {
			connectors[rank] = NewConnector(node, group, []int{0, 1}, heard[rank])
			t.Cleanup(func() { connectors[rank].Close(new(ClosedGroups), nil) })
		}
		connectors[first].Listen()
		new(ClosedGroups).add(nodes[second], group, nil) // This refuses until Listen.
		if connectors[first].Connect(second, flow); heard[first].next(t) == nil {
			t.Fatalf("rank %d was not refused", first)
		}

		connectors[second].Listen()
		connectors[second].Connect(first, flow)
		if err := errors.Join(heard[0].next(t), heard[1].next(t)); err != nil {
			t.Errorf("after rank %d gave up: %v", first, err)
		}
	}
}
