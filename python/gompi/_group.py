"""Groups of the array API: how they are made and ended."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence
from traceback import format_exception_only
from types import TracebackType
from typing import Any

from gompi import _arguments, _core
from gompi._errors import Error
from gompi._operations import ANY_RANK, Operations
from gompi._order import CopyBacks
from gompi._probe import Message, probe
from gompi._streams import stream_handle
from gompi._work import Work


class Group(Operations[None, int]):
    """One rank's handle on a set of ranks. It comes from `init`, or from another group.

    An operation returns when it has finished or, on device arrays, when it is enqueued on their
    stream. All ranks must issue collectives in the same order: give each thread a group of its
    own with `reserve`.
    """

    rank: int
    """This rank's number, from 0 to size - 1."""
    size: int
    """The number of ranks."""
    start: Operations[Work, Work]
    """The async forms: `work = g.start.all_reduce(array)` returns at once."""

    def __init__(self, group: _core.Group, stream: int | None = None) -> None:
        self._copy_backs = CopyBacks()
        super().__init__(group, _core.BLOCK, stream, self._copy_backs)
        self.start = Operations(group, _core.START, stream, self._copy_backs)
        self.rank, self.size = group.rank, group.size
        self._group = group
        self._reserved = stream is not None

    def __repr__(self) -> str:
        return f"<gompi.Group: rank {self.rank} of {self.size}>"

    @property
    def ranks(self) -> list[int]:
        """Each rank's number in the group that `init` returned, or the one that `join` gave it."""
        return self._group.ranks()

    def probe(
        self, peer: int = ANY_RANK, *, tag: int = 0, wait: bool = True, claim: bool = False
    ) -> Message | None:
        """Describes the message that `recv` would take. Without wait, it may give None.

        With claim the message is set aside, so that no other thread can take it: receive it with
        `recv(out, tag=message.claim)`.
        """
        return probe(self._group, peer, tag, wait, claim)

    def status(self) -> dict[str, Any]:
        """This rank's counters, its current and last operations, and its error if it has one."""
        return self._group.status()

    def set_timeout(self, timeout: float | None) -> None:
        """Changes how many seconds this rank waits for a late peer, for operations in flight too.

        None or math.inf waits without limit; deaths and mismatches are still reported. The first
        rank whose own timeout passes fails the group. Groups made afterwards inherit the value.
        """
        self._group.set_timeout(timeout)

    def reserve(self, stream: object = 0) -> Group:
        """Takes a VCI: the new group's operations wait for no others, and run on a CUDA stream.

        stream is from CuPy, Numba or torch, or a handle. All ranks reserve and close in the same
        order. Closing the new group, as `with` does, returns the VCI and waits for nothing.
        """
        handle = stream_handle(stream)
        return Group(self._group.reserve(handle), handle)

    def new_group(self, ranks: Sequence[int]) -> Group:
        """Makes a group of these ranks, numbered in this order. Only they call it."""
        return Group(self._group.new_group(ranks))

    def split(self, color: int, key: int = 0) -> Group | None:
        """Makes a group for each color, ordered by key and then by rank.

        All ranks call it. One with a negative color gets None.
        """
        group = self._group.split(color, key)
        return Group(group) if group else None

    def shrink(self, exclude: Sequence[int] = (), *, min_size: int = 1) -> Group:
        """Makes a working group of the ranks that are still alive, less those in exclude.

        All of them call it, with the same exclude, before they close this group. If some cannot
        reach each other, the group is the largest in which all can. The rest get PeerLostError, and
        so do all if fewer than min_size are left.
        """
        return Group(self._group.shrink(exclude, min_size))

    def grow(
        self,
        count: int,
        *,
        address: str | None = None,
        secret: str | None = None,
        timeout: float | None = None,
    ) -> Group:
        """Waits for count processes to call `join`, and makes a group of them and these ranks.

        All ranks call it. This group stays open, and is still usable if no newcomers come within
        timeout seconds. What is not given is this group's own.
        """
        return Group(self._group.grow(count, address, secret, timeout))

    def abort(self, reason: str = "") -> None:
        """Fails every operation in flight and all later ones, with reason in each rank's error.

        Any thread may call it.
        """
        self._group.abort(str(reason))

    def close(self) -> None:
        """Finishes the operations in flight.

        It raises the group's failure if that affected an operation on device arrays or has not
        been raised yet. The loss of a rank that no operation needed is not raised.
        """
        self._group.close()
        self._copy_backs.finish_completed()

    def __enter__(self) -> Group:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        exception: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if exception is None or isinstance(exception, (SystemExit, GeneratorExit)):
            self.close()
            return
        # The peers may never match the operations in flight now. Aborting a reserved VCI would
        # abort its parent too, whose block may yet handle the exception.
        with contextlib.suppress(Error):
            if not self._reserved or isinstance(exception, KeyboardInterrupt):
                # The peers get the reason, since a launcher may kill this rank before it prints it.
                self.abort("".join(format_exception_only(exception)).strip())
            self.close()


@_arguments.keywords_only
def init(
    *,
    rank: int | None = None,
    size: int | None = None,
    address: str | None = None,
    secret: str | None = None,
    timeout: float | None = None,
    device: int | None = None,
    vcis: int | None = None,
) -> Group:
    """Joins a job and gives the group of all its ranks, once all have called `init`.

    What is not given comes from the environment, as `gompi run`, torchrun, mpirun and srun leave
    it. address is rank 0's "host:port". timeout, in seconds, bounds every wait for a peer, and
    math.inf sets no bound. Without a device, the first CUDA array decides.
    """
    return Group(
        _core.init(
            rank=rank,
            size=size,
            address=address,
            secret=secret,
            timeout=timeout,
            device=device,
            vcis=vcis,
        )
    )


@_arguments.keywords_only
def join(
    *,
    address: str | None = None,
    secret: str | None = None,
    timeout: float | None = None,
    device: int | None = None,
    vcis: int | None = None,
) -> Group:
    """Waits for a running group to call `grow`, and gives the grown group.

    The arguments are those of `init`, and address may be that of any of the group's hosts. In
    `Group.ranks` this process gets the number in RANK if that is free, or else the lowest free one.
    """
    return Group(
        _core.init(
            address=address, secret=secret, timeout=timeout, device=device, vcis=vcis, newcomer=True
        )
    )
