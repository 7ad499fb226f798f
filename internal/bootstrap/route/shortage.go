package route

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
)

// remedies says what to do about each error that means that this process or machine has run out
// of something. Such an error says nothing about the peer, the network or the settings.
var remedies = []struct {
	errno syscall.Errno
	text  string
}{
	{syscall.EMFILE, "this process is out of descriptors; raise ulimit -n"},
	{syscall.ENFILE, "this host is out of descriptors; raise the sysctl fs.file-max"},
	{syscall.ENOMEM, "this process is out of memory; raise ulimit -v or the container's memory limit"},
	{syscall.ENOBUFS, "the kernel is out of memory for sockets; free memory or raise the container's memory limit"},
	{syscall.ENOSPC, "this user has too many sockets in epoll; raise the sysctl fs.epoll.max_user_watches"},
}

func remedy(err error) string {
	for _, r := range remedies {
		if errors.Is(err, r.errno) {
			return r.text
		}
	}
	return ""
}

// Shortage reports whether err means that this process lacks descriptors or memory.
func Shortage(err error) bool { return remedy(err) != "" }

// Advise adds the remedy to an error that is a Shortage, and returns any other as it is.
func Advise(err error) error {
	if text := remedy(err); text != "" && !strings.Contains(err.Error(), text) {
		return fmt.Errorf("%s (%w)", text, err)
	}
	return err
}

// probeShortage gives the Shortage, if any, that keeps this process from opening a socket now.
func probeShortage() error {
	fd, err := syscall.Socket(syscall.AF_UNIX, syscall.SOCK_DGRAM|syscall.SOCK_CLOEXEC, 0)
	if err == nil {
		_ = syscall.Close(fd)
	}
	if !Shortage(err) {
		return nil
	}
	return err
}
