//go:build !cgo

package libfabric

import (
	"strings"
	"testing"
)

func TestWithoutCgoTheErrorSaysSo(t *testing.T) {
	if _, err := Load(2); err == nil || !strings.Contains(err.Error(), "CGO_ENABLED=1") {
		t.Fatalf("got %v", err)
	}
}
