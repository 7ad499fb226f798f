package pg

import "github.com/gompi/gompi/internal/base/fault"

// Every error from this package matches one of these with errors.Is. After ErrArgument nothing
// was sent and the group is still usable. After a failed operation the group returns the same
// error from then on; see Group.Shrink for going on without a lost rank.
var (
	// ErrArgument is a wrong argument, option or environment variable.
	ErrArgument = fault.ErrArgument
	// ErrClosed is a call on a closed group.
	ErrClosed = fault.ErrClosed
	// ErrMismatch means that ranks made different calls, or have different settings.
	ErrMismatch = fault.ErrMismatch
	// ErrPeerLost means that a rank died, cannot be reached, or left while it was needed.
	ErrPeerLost = fault.ErrPeerLost
	// ErrTimeout means that a rank did not arrive in time.
	ErrTimeout = fault.ErrTimeout
	// ErrAborted means that some rank aborted or cancelled. On that rank the error also matches
	// the context's.
	ErrAborted = fault.ErrAborted
	// ErrSystem is a lack of memory or descriptors, or another refusal by the system.
	ErrSystem = fault.ErrSystem
	// ErrCUDA is a failure of the CUDA driver, or its absence.
	ErrCUDA = fault.ErrCUDA
	// ErrStaleTicket means that the rank 0 that made a ticket no longer waits.
	ErrStaleTicket = fault.ErrStaleTicket
)
