package link

import (
	"net"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gompi/gompi/internal/bootstrap/auth"
)

// RoundTrip is the shortest that the kernel has seen on a connection. It is zero only on loopback,
// where there is no line to keep full: a transfer takes as long as the cores need to copy it.
func RoundTrip(conn net.Conn) time.Duration {
	socket, ok := auth.Socket(conn).(*net.TCPConn)
	if !ok || socket.LocalAddr().(*net.TCPAddr).IP.Equal(socket.RemoteAddr().(*net.TCPAddr).IP) {
		return 0
	}
	micros := uint32(1)
	if raw, err := socket.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			if info, err := unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO); err == nil {
				micros = max(micros, info.Min_rtt)
			}
		})
	}
	return time.Duration(micros) * time.Microsecond
}
