package libfabric

/*
#cgo LDFLAGS: -ldl
#include <stdlib.h>
#include "bridge.h"
*/
import "C"

import (
	"cmp"
	"fmt"
	"math"
	"math/bits"
	"net/netip"
	"os"
	"strconv"
	"strings"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"
)

const eagerLimit = "FI_OFI_RXM_EAGER_LIMIT"

type deviceInfo = *C.struct_ofi_info

// knownProviders are asked for, by name and in this order, unless FI_PROVIDER chooses. Left to
// itself, libfabric would probe with every provider, and might prefer one that cannot leave the host.
var knownProviders = []string{"efa", "cxi", "verbs", "tcp"}

var process struct {
	once    sync.Once
	library *Library
	err     error
	signals sync.Mutex
}

// Load loads libfabric and finds its devices, on the first call. Some providers size their queues
// by the number of ranks, for as long as the process lives.
func Load(ranks int) (*Library, error) {
	process.once.Do(func() { keepSignals(func() { process.library, process.err = load(ranks) }) })
	return process.library, process.err
}

// keepSignals undoes what f does to signal handlers. Those of libfabric's providers end the
// process, on Ctrl-C in Python and on a fault from which Go could recover.
func keepSignals(f func()) {
	process.signals.Lock()
	defer process.signals.Unlock()
	C.ofi_save_signals()
	defer C.ofi_restore_signals()
	f()
}

func load(ranks int) (*Library, error) {
	chosen := strings.Join(strings.Fields(variable("FI_PROVIDER")), "")
	defer setVariable("FI_PROVIDER", chosen)()
	for name, value := range map[string]string{
		"FI_MR_CACHE_MONITOR": "disabled",                   // The cache would patch munmap, and gompi registers only once.
		"FI_UNIVERSE_SIZE":    strconv.Itoa(max(ranks, 16)), // The default asks for longer queues than some devices have.
		"FI_EFA_FORK_SAFE":    "1",
		"RDMAV_FORK_SAFE":     "1",
		"IPATH_NO_BACKTRACE":  "1", // This keeps other threads from meeting the PSM library's handlers meanwhile.
	} {
		defer setVariable(name, cmp.Or(strings.TrimSpace(variable(name)), value))()
	}
	// In 1.17, the tcp provider crashes if it is closed in the middle of a rendezvous, which this
	// limit avoids. Other providers ignore it. Each endpoint reads it anew, so it stays set.
	setVariable(eagerLimit, cmp.Or(strings.TrimSpace(variable(eagerLimit)), "1048576"))
	if cause := C.ofi_load(); cause != nil {
		return nil, fmt.Errorf("libfabric cannot be loaded (%s); install version 1.9 or later (libfabric1 on Debian and Ubuntu, "+
			"libfabric on RHEL and conda-forge), or add its directory to LD_LIBRARY_PATH", C.GoString(cause))
	}
	library := &Library{Version: fmt.Sprintf("%d.%d", C.ofi_version()>>16, C.ofi_version()&0xffff)}
	wanted := "none of the providers " + strings.Join(knownProviders, ", ")
	if chosen != "" {
		library.Devices, wanted = query(""), fmt.Sprintf("no provider that FI_PROVIDER=%s allows", chosen)
	} else {
		for _, provider := range knownProviders {
			library.Devices = append(library.Devices, query(provider)...)
		}
	}
	if len(library.Devices) == 0 {
		return nil, fmt.Errorf("libfabric %s has %s with a device for reliable tagged messages; install a libfabric that was built "+
			"with your network's provider, and its driver (ibverbs-providers or rdma-core for verbs and efa), or set FI_PROVIDER=tcp; "+
			"FI_LOG_LEVEL=info says why a provider declined", library.Version, wanted)
	}
	return library, nil
}

// lookUp reads the C library's environment, as libfabric does. Package os has only a copy from the
// start of the process, which misses setenv and Python's os.environ.
func lookUp(name string) (value string, present bool) {
	key := C.CString(name)
	defer C.free(unsafe.Pointer(key))
	found := C.getenv(key)
	return C.GoString(found), found != nil
}

func variable(name string) string {
	value, _ := lookUp(name)
	return value
}

// setVariable sets a variable, or with an empty value removes it. libfabric reads most settings as
// it starts, so those can be put back afterwards and child processes do not inherit them.
func setVariable(name, value string) (restore func()) {
	set := func(value string, present bool) {
		if present {
			_ = os.Setenv(name, value) // It fails only for a malformed name.
		} else {
			_ = os.Unsetenv(name)
		}
	}
	old, present := lookUp(name)
	set(value, value != "")
	return func() { set(old, present) }
}

// query lists a provider's devices. Their descriptions are kept for the life of the process.
func query(provider string) (devices []*Device) {
	name := C.CString(provider)
	defer C.free(unsafe.Pointer(name))
	var info deviceInfo
	if C.ofi_query(name, &info) < 0 {
		return nil
	}
	for ; info != nil; info = info.next {
		format := cmp.Or(uint64(info.ep_attr.mem_tag_format), math.MaxUint64)
		devices = append(devices, &Device{
			Provider: C.GoString(info.fabric_attr.prov_name), Name: C.GoString(info.domain_attr.name), IP: sourceIP(info),
			TagMask: math.MaxUint64 >> bits.LeadingZeros64(format), MaxMessage: uint64(info.ep_attr.max_msg_size), info: info,
		})
	}
	return devices
}

func sourceIP(info deviceInfo) netip.Addr {
	if info.addr_format < C.OFI_SOCKADDR || info.addr_format > C.OFI_SOCKADDR_IN6 || info.src_addr == nil {
		return netip.Addr{}
	}
	switch v4 := (*unix.RawSockaddrInet4)(info.src_addr); v4.Family {
	case unix.AF_INET:
		return netip.AddrFrom4(v4.Addr)
	case unix.AF_INET6:
		return netip.AddrFrom16((*unix.RawSockaddrInet6)(info.src_addr).Addr)
	}
	return netip.Addr{}
}

func (e Error) Error() string { return C.GoString(C.ofi_strerror(C.int(e))) }
