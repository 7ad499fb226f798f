package launch

import (
	"testing"

	"github.com/gompi/gompi/internal/testkit/testnet"
)

const encrypt = "GOMPI_ENCRYPT=on"

func TestRanksThatDisagreeOnEncryptionAreAllTold(t *testing.T) {
	a, b, _ := threeHosts(t)
	env := []string{"MASTER_ADDR=" + a.IPv4, port, secret}
	for _, settings := range [][2]string{{"on", "off"}, {"off", "on"}} {
		first, second := startRank(t, a, 0, 2, append(env, "GOMPI_ENCRYPT="+settings[0])...), startRank(t, b, 1, 2, append(env, "GOMPI_ENCRYPT="+settings[1])...)
		for _, rank := range []*process{first, second} {
			rank.wantFailure("(GOMPI_ENCRYPT) is " + settings[0] + " on rank 0 but " + settings[1] + " on rank 1")
		}
	}
}

func TestEncryptedRendezvousNeedsTheSecret(t *testing.T) {
	a, b, _ := threeHosts(t)
	env := []string{"MASTER_ADDR=" + a.IPv4, port, encrypt}
	startRank(t, a, 0, 2, append(env, secret)...)
	startRank(t, b, 1, 2, append(env, "GOMPI_SECRET=a guess")...).wantFailure("was not admitted")
}

func TestEncryptedJobSendsNoPlaintext(t *testing.T) {
	a, b, _ := threeHosts(t)
	// These are the first bytes of gRPC's preface and of a data frame, after a TCP header of 32 bytes.
	for _, h := range []*testnet.Host{a, b} {
		h.Reject("meta l4proto tcp @th,256,24 { 0x505249, 0x676d74 }")
	}
	places, address := []place{a, b, a}, "MASTER_ADDR="+a.IPv4
	wantFinished(t, 3, startJob(t, places, address, port, secret, encrypt)...)
	wantFinished(t, 3, startWithTicket(t, places, address, encrypt)...)
	// The filter does catch a job that is not encrypted.
	startJob(t, places[:2], address, port, secret)[1].wantFailure("was lost during init")
}

// A busy job finds the change in its data, and one that aborts finds it on a control channel.
func TestAlteredTrafficIsNotTakenForADeath(t *testing.T) {
	for _, mode := range []string{"busy", "abort"} {
		t.Run(mode, func(t *testing.T) {
			a, b, _ := threeHosts(t)
			ranks := startJob(t, []place{a, b}, "MASTER_ADDR="+a.IPv4, port, secret, encrypt, modeVariable+"="+mode)
			ranks[0].await("running")
			ranks[1].await("running")
			b.AlterTLS()
			if mode == "abort" {
				_ = ranks[0].input.Close()
			}
			ranks[1].wantFailure("rank 0", "the encrypted data was altered")
		})
	}
}
