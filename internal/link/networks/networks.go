// Package networks lists the ways to reach other hosts. Nothing else imports their packages.
package networks

import (
	"github.com/gompi/gompi/internal/bootstrap/config"
	"github.com/gompi/gompi/internal/link"
	"github.com/gompi/gompi/internal/link/ofi"
	"github.com/gompi/gompi/internal/link/tcp"
)

// For gives the network that each value of GOMPI_TRANSPORT uses between hosts.
var For = map[config.Transport]*link.Network{
	config.Auto: &tcp.Network, config.SHM: &tcp.Network, config.TCP: &tcp.Network,
	config.SHMOFI: &ofi.Network, config.OFI: &ofi.Network,
}
