"""The exceptions, one for each class of error in gompi.h."""


class Error(RuntimeError):
    """Any failure that gompi reports."""


class ArgumentError(Error, ValueError):
    """A wrong argument or setting. Nothing was sent, and the group is still usable."""


class ClosedError(Error):
    """The group has been closed."""


class MismatchError(Error):
    """Ranks made different calls, or have different settings."""


class PeerLostError(Error):
    """A rank died, cannot be reached, or left while it was needed. See Group.shrink."""


class TimedOutError(Error, TimeoutError):
    """A rank did not arrive in time."""


class AbortedError(Error):
    """Some rank aborted the group, or cancelled a call, as Ctrl-C does."""


class ResourceError(Error):
    """The system is out of memory or descriptors, or refused something else."""


class CudaError(Error):
    """The CUDA driver failed or is absent."""


class StaleTicketError(Error):
    """The rank 0 that made the ticket no longer waits."""


class ForkedError(Error):
    """gompi was used in a forked child of a process that had already used it."""


BY_CODE: dict[int, type[Error]] = {
    2: ArgumentError,
    3: ClosedError,
    4: MismatchError,
    5: PeerLostError,
    6: TimedOutError,
    7: AbortedError,
    8: ResourceError,
    9: CudaError,
    10: StaleTicketError,
    11: ClosedError,  # The only stale handle that Python can hold is a closed group's.
    12: ForkedError,
}

for _class in (Error, *BY_CODE.values()):
    if _class is not StaleTicketError:  # Only the torch backend sees this one.
        _class.__module__ = "gompi"  # Tracebacks show this name.
