// Package fault is the vocabulary of errors that every layer shares.
package fault

import (
	"errors"
	"fmt"
)

// The classes of error. Every error that gompi returns matches exactly one with errors.Is.
var (
	ErrArgument = errors.New("invalid argument")
	ErrClosed   = errors.New("group is closed")
	ErrMismatch = errors.New("ranks disagree")
	ErrPeerLost = errors.New("a rank was lost")
	ErrTimeout  = errors.New("timed out")
	ErrAborted  = errors.New("aborted")
	ErrSystem   = errors.New("system error")
	ErrCUDA     = errors.New("CUDA error")
	// ErrStaleTicket means that nobody answers to a rendezvous ticket.
	ErrStaleTicket = errors.New("stale ticket")
)

// Classes lists the classes in the order in which they are numbered on the wire.
var Classes = []error{ErrArgument, ErrClosed, ErrMismatch, ErrPeerLost, ErrTimeout, ErrAborted, ErrSystem, ErrCUDA, ErrStaleTicket}

type classified struct{ class, cause error }

func (e *classified) Error() string   { return "gompi: " + e.cause.Error() }
func (e *classified) Unwrap() []error { return []error{e.class, e.cause} }

// New makes an error of a class. Its text is "gompi: " and the formatted message; %w wraps.
func New(class error, format string, args ...any) error {
	return &classified{class, fmt.Errorf(format, args...)}
}

// Argumentf makes an error about a caller's arguments.
func Argumentf(format string, args ...any) error { return New(ErrArgument, format, args...) }

// Class gives the class of err. An error from outside gompi counts as ErrSystem.
func Class(err error) error {
	if e, ok := errors.AsType[*classified](err); ok {
		return e.class
	}
	return ErrSystem
}

// Renumbered ends the message of err with the numbers that a group's ranks have in the job, if
// they differ. Text leaves that out again.
func Renumbered(err error, jobRanks []int) error {
	const most = 128
	shown := jobRanks[:min(len(jobRanks), most)]
	for rank, number := range shown {
		if number != rank {
			return fmt.Errorf("%w\n  ranks 0 to %d of this group are ranks %v of the job", err, len(shown)-1, shown)
		}
	}
	return err
}

// Text is the message of err without the "gompi: " prefix, for use within another message.
func Text(err error) string {
	if e, ok := errors.AsType[*classified](err); ok {
		return e.cause.Error()
	}
	return err.Error()
}
