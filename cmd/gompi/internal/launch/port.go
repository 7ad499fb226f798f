package launch

import (
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/gompi/gompi/internal/bootstrap/route"
)

// reservePort finds a free port on loopback, which no other launcher takes until reservation is
// closed. The ranks must be able to bind the port, as PyTorch's store does, so what is held is
// not the port itself but an abstract Unix socket named after it.
func reservePort() (port int, reservation io.Closer, err error) {
	for err == nil || errors.Is(err, syscall.EADDRINUSE) {
		var probe *net.TCPListener
		if probe, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}); err != nil {
			break
		}
		// Each probe stays open to the end, so that the kernel offers another port next.
		defer func() { _ = probe.Close() }()
		port = probe.Addr().(*net.TCPAddr).Port
		if reservation, err = net.ListenPacket("unixgram", fmt.Sprint("@gompi-run/port/", port)); err == nil {
			return port, reservation, nil
		}
	}
	return 0, nil, fmt.Errorf("cannot find a free port on loopback: %w", route.Advise(err))
}
