//go:build !cgo

package cuda_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/base/fault"
	"github.com/gompi/gompi/internal/nvidia/cuda"
)

func TestOpenAsksForCgo(t *testing.T) {
	if _, err := cuda.Open(0); !errors.Is(err, fault.ErrCUDA) || !strings.Contains(err.Error(), "CGO_ENABLED=1") {
		t.Errorf("got %v", err)
	}
}
