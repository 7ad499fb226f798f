//go:build !cgo

package cuda_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/gompi/gompi/internal/cuda"
	"github.com/gompi/gompi/internal/fault"
)

func TestOpenAsksForCgo(t *testing.T) {
	if _, err := cuda.Open(0); !errors.Is(err, fault.ErrCUDA) || !strings.Contains(err.Error(), "CGO_ENABLED=1") {
		t.Errorf("got %v", err)
	}
}
