"""Collective communication for arrays, and the "gompi" backend of torch.distributed.

with gompi.init() as g:
    g.all_reduce(array)

Importing the package loads neither the Go library nor torch.
"""

from gompi._errors import (
    AbortedError,
    ArgumentError,
    ClosedError,
    CudaError,
    Error,
    ForkedError,
    MismatchError,
    PeerLostError,
    ResourceError,
    TimedOutError,
)
from gompi._group import Group, init, join
from gompi._operations import ANY_RANK, ANY_TAG, Op
from gompi._probe import Message
from gompi._work import Work

__all__ = [
    "ANY_RANK",
    "ANY_TAG",
    "AbortedError",
    "ArgumentError",
    "ClosedError",
    "CudaError",
    "Error",
    "ForkedError",
    "Group",
    "Message",
    "MismatchError",
    "Op",
    "PeerLostError",
    "ResourceError",
    "TimedOutError",
    "Work",
    "init",
    "join",
]
