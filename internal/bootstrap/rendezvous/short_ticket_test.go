package rendezvous

import (
	"fmt"
	"reflect"
	"testing"
)

func TestShortTicketKeepsTheAddressesThatFit(t *testing.T) {
	var many []string
	for i := range 16 {
		many = append(many, fmt.Sprint("192.0.2.", i+1))
	}
	six := []string{"2001:db8::1", "2001:db8::2", "2001:db8::3", "2001:db8::4"}
	for _, c := range []struct{ hosts, kept []string }{
		{nil, nil},
		{[]string{"head.example", many[0], six[0]}, []string{many[0], six[0]}},
		{many, many[:11]},
		{six, six[:3]},
	} {
		made := ticket{short: true, secret: [32]byte{1, 2, 31: 3}, port: 40001, hosts: c.hosts}
		made.id = made.derivedID()
		text := made.String()
		got, err := parseTicket(text)
		if made.hosts = c.kept; err != nil || len(text) > shortTicketLength || !reflect.DeepEqual(got, made) {
			t.Errorf("%v came back from %d characters as %+v, with error %v", c.hosts, len(text), got, err)
		}
		if _, err := parseTicket(text[:len(text)-3]); err == nil {
			t.Errorf("a truncated ticket for %v was accepted", c.hosts)
		}
	}
}
