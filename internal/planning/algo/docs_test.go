package algo

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/link/tcp"
	"github.com/gompi/gompi/internal/planning/plan"
)

var update = flag.Bool("update", false, "rewrite the tables in docs/scale.md")

const scalePage = "../../../docs/scale.md"

func TestScalePageMatchesTheModel(t *testing.T) {
	content, err := os.ReadFile(scalePage)
	if err != nil {
		t.Fatal(err)
	}
	page := string(content)
	for name, table := range map[string]string{"prices": pricesTable(), "choices": choicesTable(), "model": modelTables()} {
		begin, end := "<!-- begin "+name+" -->\n", "<!-- end "+name+" -->\n"
		before, rest, _ := strings.Cut(page, begin)
		_, after, found := strings.Cut(rest, end)
		if !found {
			t.Fatalf("docs/scale.md lacks the markers %q and %q", begin, end)
		}
		page = before + begin + table + end + after
	}
	switch {
	case *update:
		if err := os.WriteFile(scalePage, []byte(page), 0o600); err != nil {
			t.Fatal(err)
		}
	case page != string(content):
		t.Fatal("docs/scale.md differs from the code; run: go test ./internal/planning/algo -run ScalePage -update")
	}
}

func pricesTable() string {
	return fmt.Sprintf(`| | latency | bandwidth |
|---|--:|--:|
| shared memory | %s | %.3g GB/s per rank |
| TCP | %s | %.3g GB/s each way, shared by a host's ranks |
| local copy | %s | %.3g GB/s |
| fold, beyond reading its sources | | %.3g GB/s of sources |
`, duration(prices.shmHop+2*prices.shmTile), 1/(2*prices.shmByte),
		duration(tcp.Network.Prices.Hop+2*tcp.Network.Prices.Tile), 1/tcp.Network.Prices.Byte,
		duration(prices.copyStep), 1/prices.copyByte, 1/prices.foldByte)
}

func choicesTable() string {
	topologies := []*Topology{overTCP(evenHosts(2, 2)), overTCP(evenHosts(8, 8)), overTCP(evenHosts(512, 8))}
	var b strings.Builder
	b.WriteString("| operation | 1 host of 2 | 1 host of 8 | 64 hosts of 8 |\n|---|---|---|---|\n")
	for _, kind := range collectives {
		fmt.Fprintf(&b, "| %v |", kind)
		for _, t := range topologies {
			last := Choose(t, Shape{Kind: kind})
			b.WriteString(" " + last.Name)
			for bytes := 1; bytes <= 16<<30 && kind != plan.Barrier; bytes *= 2 {
				if a := Choose(t, Shape{Kind: kind, Bytes: bytes}); a != last {
					fmt.Fprintf(&b, "; %s from %s", a.Name, size(bytes))
					last = a
				}
			}
			b.WriteString(" |")
		}
		b.WriteString("\n")
	}
	return b.String()
}

func modelTables() string {
	const slotBytes, connectionBytes = 5 << 20, 16 << 10
	var b strings.Builder
	for _, hosts := range []int{8, 64, 512} {
		t := overTCP(evenHosts(8*hosts, 8))
		fmt.Fprintf(&b, "\n### Model: %d hosts of 8 ranks\n\n", hosts)
		b.WriteString("| operation | size | algorithm | time | connections | memory |\n|---|--:|---|--:|--:|--:|\n")
		for _, kind := range collectives {
			for _, bytes := range modelledSizes(kind) {
				s := Shape{Kind: kind, Bytes: bytes}
				a := Choose(t, s)
				l, peers := a.layout(t, kind), connections(t, a, kind)
				memory := slotBytes + l.width*l.tile(kind, t) + peers*connectionBytes
				fmt.Fprintf(&b, "| %v | %s | %s | %s | %d | %.1f MiB |\n",
					kind, size(bytes), a.Name, duration(a.nanoseconds(t, s, &t.network)), peers, float64(memory)/(1<<20))
			}
		}
	}
	return b.String() + "\n"
}

func modelledSizes(kind plan.Kind) []int {
	switch {
	case kind == plan.Barrier:
		return []int{0}
	case kind.WholeBuffer():
		return []int{8, 1 << 20, 1 << 30}
	default:
		return []int{16 << 10, 1 << 20, 1 << 30}
	}
}

// connections returns the most of any rank on the first two hosts, which hold the top of every tree.
func connections(t *Topology, a *Algorithm, kind plan.Kind) int {
	most := 0
	for _, rank := range t.ranks[:t.count(0, 2)] {
		peers := make(map[int32]bool)
		for _, step := range a.Plan(t, kind, 0, rank).Steps {
			for _, refs := range [][]ref{step.Src, step.Dst} {
				for _, r := range refs {
					if r.Place == plan.Peer && t.hostOf[r.Index] != t.hostOf[rank] {
						peers[r.Index] = true
					}
				}
			}
		}
		most = max(most, len(peers))
	}
	return most
}

func size(bytes int) string {
	units := []string{"B", "KiB", "MiB", "GiB"}
	for bytes >= 1<<10 {
		bytes, units = bytes>>10, units[1:]
	}
	return fmt.Sprintf("%d %s", bytes, units[0])
}

func duration(ns float64) string {
	units := []string{"ns", "µs", "ms", "s"}
	for ns >= 999.5 {
		ns, units = ns/1000, units[1:]
	}
	return fmt.Sprintf("%.3g %s", ns, units[0])
}
