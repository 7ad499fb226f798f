//go:build cgo

package libfabric

import (
	"os/exec"
	"testing"
)

func TestDeclarationsMatchTheHeaders(t *testing.T) {
	if exec.Command("cc", "-E", "-include", "rdma/fabric.h", "-x", "c", "/dev/null").Run() != nil {
		t.Skip("libfabric's headers are not installed")
	}
	if output, err := exec.Command("cc", "-fsyntax-only", "testdata/abi.c").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}
