package rendezvous

import (
	"fmt"
	"os"
	"strings"

	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/proto"
)

func newHello(cfg config.Config) *proto.Hello {
	hostname, _ := os.Hostname()
	return &proto.Hello{
		Protocol: protocol, Rank: uint32(cfg.Rank), Size: uint32(cfg.Size), Vcis: uint32(cfg.VCIs),
		Transport: string(cfg.Transport), SlotBytes: uint32(cfg.Tuning.SlotBytes), CounterStart: cfg.Tuning.CounterStart,
		Order: string(cfg.Order), Encrypt: cfg.Encrypt, NoPeerAccess: cfg.NoPeerAccess,
		Origin: printable(fmt.Sprintf("pid %d on %s", os.Getpid(), hostname)),
	}
}

var (
	onOff   = map[bool]string{true: "on", false: "off"}
	offAuto = map[bool]string{true: "off", false: "auto"}
)

// disagreement says why two ranks cannot be in one job, or is empty if they can.
func disagreement(a, b *proto.Hello) string {
	if b.GetRank() >= b.GetSize() || b.GetSize() > config.MaxRanks {
		return fmt.Sprintf("%s claims to be rank %d of %d", b.GetOrigin(), b.GetRank(), b.GetSize())
	}
	if b.GetRank() < a.GetRank() {
		a, b = b, a
	}
	if a.GetProtocol() == b.GetProtocol() && a.GetSize() != b.GetSize() {
		return fmt.Sprintf("the number of ranks (WORLD_SIZE) is %d on rank %d but %d on rank %d; all ranks must agree", a.GetSize(), a.GetRank(), b.GetSize(), b.GetRank())
	}
	return differentSettings(a, b, fmt.Sprint("on rank ", a.GetRank()), fmt.Sprint("on rank ", b.GetRank()))
}

// differentSettings lists the settings in which two processes differ, or is empty.
func differentSettings(a, b *proto.Hello, whereA, whereB string) string {
	var found []string
	compare := func(what string, x, y any) {
		if x != y {
			found = append(found, fmt.Sprintf("%s is %v %s but %v %s", what, x, whereA, y, whereB))
		}
	}
	compare("gompi's protocol version", a.GetProtocol(), b.GetProtocol())
	compare("the number of VCIs (GOMPI_VCIS)", a.GetVcis(), b.GetVcis())
	compare("the transport (GOMPI_TRANSPORT)", a.GetTransport(), b.GetTransport())
	compare("the order of reductions (GOMPI_ORDER)", a.GetOrder(), b.GetOrder())
	compare("encryption (GOMPI_ENCRYPT)", onOff[a.GetEncrypt()], onOff[b.GetEncrypt()])
	compare("peer access between GPUs (GOMPI_P2P)", offAuto[a.GetNoPeerAccess()], offAuto[b.GetNoPeerAccess()])
	compare("the slot size (GOMPI_TEST_TUNING)", a.GetSlotBytes(), b.GetSlotBytes())
	compare("the first counter (GOMPI_TEST_TUNING)", a.GetCounterStart(), b.GetCounterStart())
	if found == nil {
		return ""
	}
	return strings.Join(found, ", and ") + "; all ranks must agree"
}
