// Command forker forks without exec and prints which sockets the child still has.
package main

/*
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

static int child_has(int fd) {
	pid_t child = fork();
	if (child == 0) _exit(fcntl(fd, F_GETFD) != -1);
	int status = 0;
	while (waitpid(child, &status, 0) < 0) {}
	return WEXITSTATUS(status);
}

// The child reuses the tracked number for something of its own.
static int grandchild_has(int fd) {
	pid_t child = fork();
	if (child == 0) _exit(child_has(dup2(1, fd)));
	int status = 0;
	while (waitpid(child, &status, 0) < 0) {}
	return WEXITSTATUS(status);
}
*/
import "C"

import (
	"fmt"
	"log"
	"net"
	"syscall"

	"github.com/gompi/gompi/internal/base/forksafe"
)

func main() {
	plain, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		log.Fatal(err)
	}
	var fd C.int
	raw, _ := plain.SyscallConn()
	_ = raw.Control(func(open uintptr) { fd = C.int(open) })

	fmt.Println("untracked", C.child_has(fd))
	forget := forksafe.Hold(plain)
	fmt.Println("held", C.child_has(fd))
	fmt.Println("reused by the child", C.grandchild_has(fd))
	forget()
	fmt.Println("forgotten", C.child_has(fd))

	listener := forksafe.Listener(plain)
	forget()
	fmt.Println("listener", C.child_has(fd))
	_ = listener.Close()
	_ = syscall.Dup3(1, int(fd), 0)
	fmt.Println("reused by the parent", C.child_has(fd))

	_ = syscall.Dup3(1, 900, 0)
	forksafe.Track(900)
	fmt.Println("high", C.child_has(900))
}
