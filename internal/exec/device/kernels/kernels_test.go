package kernels

import (
	"strings"
	"testing"
)

// The compiler silently moves all of a kernel's parameters out of constant memory if it cannot follow
// a pointer to one of them. See Call in call.cuh.
func TestParametersStayInConstantMemory(t *testing.T) {
	for _, sign := range []string{"cvta.param", "__local_depot"} {
		if strings.Contains(string(PTX), sign) {
			t.Errorf("the PTX has %s, so some kernel takes the address of its parameters or copies them", sign)
		}
	}
}
