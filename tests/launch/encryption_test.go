package launch

import "testing"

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
