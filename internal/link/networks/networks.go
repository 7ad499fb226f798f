// Package networks lists the ways to reach other hosts. Nothing else imports their packages.
package networks

import (
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/ofi"
	"github.com/gompi/gompi/internal/link/tcp"
)

// All begins with the default. Each name is a value of GOMPI_TRANSPORT.
var All = []*link.Network{
	&tcp.Network,
	&ofi.Network,
}
