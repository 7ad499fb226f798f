"""Starts a group: its first rank makes a ticket, and the others get it from a store or a parent."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta

import torch
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore
from torch.distributed import DistNetworkError

from gompi import _core
from gompi._errors import AbortedError, PeerLostError, StaleTicketError, TimedOutError
from gompi._torch import messages

_KEY = "gompi/ticket"
_LONGEST_PAUSE = 0.05
_RETRY_SECONDS = 1.0
_NEWS_SECONDS = 1.0
_LONGEST_MESSAGE = 16384


def connect(
    store: Store,
    rank: int,
    members: Sequence[int],
    timeout: timedelta,
    device: torch.device | None,
    world: _core.Group | None = None,
) -> _core.Group:
    """Makes a group through torch's store. members has the number of each rank in world."""
    check_peers = functools.partial(_check_alive, world, members)
    joiner = _Joiner(rank, members, timeout, device, None if world is None else check_peers)
    if len(members) == 1:
        return joiner.lead(joiner.new_ticket(store))
    try:
        if rank != 0:
            return joiner.follow(functools.partial(_ticket_in_store, store, check_peers))
        ticket = joiner.new_ticket(store)
        store.set(_KEY, ticket)
        store.check([_KEY])  # set does not wait for an answer, so it cannot tell if the store died.
    except DistNetworkError as error:
        raise PeerLostError(
            f"gompi: rank {members[rank]} cannot make a group, because torch's store has gone. It "
            "lives in torchrun, or else in rank 0: read that one's output, and if rank 0 had "
            "simply finished, call dist.barrier() after making the groups"
        ) from error
    group = joiner.lead(ticket)
    with contextlib.suppress(RuntimeError):  # Not every store can delete a key.
        store.delete_key(_KEY)
    return group


def split(
    parent: _core.Group,
    ranks: Sequence[int],
    store: Store,
    timeout: timedelta,
    device: torch.device | None,
) -> _core.Group:
    """Makes a group of some of parent's ranks. The store may have gone with rank 0 by now."""
    numbers = parent.ranks()
    members = [numbers[rank] for rank in ranks]
    check_peers = functools.partial(_check_alive, parent, ranks)
    joiner = _Joiner(ranks.index(parent.rank), members, timeout, device, check_peers)
    # Without the label, ranks that split in different orders would join each other's groups.
    label = hashlib.sha256(array("q", ranks)).digest()
    if parent.rank != ranks[0]:
        return joiner.follow(lambda _, until: _ticket_from_rank(parent, ranks[0], label, until))
    ticket = joiner.new_ticket(store)
    for rank in ranks[1:]:
        messages.send(parent, array("B", label + ticket.encode()), rank, messages.TICKET_TAG)
    return joiner.lead(ticket)


def _check_alive(parent: _core.Group | None, ranks: Sequence[int]) -> None:
    """Raises the parent's error if one of these ranks of it has died, and so will never arrive."""
    if parent is None or not isinstance(error := parent.error(), PeerLostError):
        return
    if not set(ranks).isdisjoint(parent.status().get("lost", ())):
        raise error


class _Joiner:
    """Joins this rank to a group that is being made, as its first rank or as one of the others."""

    def __init__(
        self,
        rank: int,
        members: Sequence[int],
        timeout: timedelta,
        device: torch.device | None,
        check_peers: Callable[[], None] | None,
    ) -> None:
        self._check_peers = check_peers
        self._rank, self._members, self._seconds = rank, members, timeout.total_seconds()
        self._device = device.index if device is not None and device.type == "cuda" else None

    def new_ticket(self, store: Store) -> str:
        return _core.new_ticket(_host(store), self._seconds)

    def lead(self, ticket: str) -> _core.Group:
        try:
            return self._join(ticket)
        except StaleTicketError:
            raise TimedOutError(
                f"gompi: rank {self._members[0]} used up its {self._seconds:g} s before it could "
                "wait for the others to make this group; raise the timeout"
            ) from None

    def follow(self, await_ticket: Callable[[str | None, float], str | None]) -> _core.Group:
        """Joins with the first rank's ticket. await_ticket(known, deadline) gives a new one.

        A ticket goes unanswered if it was left by an earlier attempt, such as one before a restart,
        or if its rank is only stopped. So it is tried again until a newer one comes.
        """
        deadline, ticket = time.monotonic() + self._seconds, None
        while (now := time.monotonic()) < deadline:
            until = deadline if ticket is None else min(deadline, now + _RETRY_SECONDS)
            if ticket := await_ticket(ticket, until) or ticket:
                with contextlib.suppress(StaleTicketError):
                    return self._join(ticket)
        raise TimedOutError(
            f"gompi: rank {self._members[self._rank]} waited {self._seconds:g} s for rank "
            f"{self._members[0]}, which never arrived to make this group; check that it is "
            "running and that all ranks make their groups in the same order"
        )

    def _join(self, ticket: str) -> _core.Group:
        try:
            return _core.init(
                rank=self._rank,
                size=len(self._members),
                job_ranks=self._members,
                ticket=ticket,
                timeout=self._seconds,
                device=self._device,
                check_peers=self._check_peers,
            )
        except (AbortedError, PeerLostError):
            # A rank that gives up because of a death cannot say whose, but the parent soon will.
            if self._check_peers:
                for _ in _polls(time.monotonic() + _NEWS_SECONDS):
                    self._check_peers()
            raise


def _ticket_in_store(
    store: Store, check_peers: Callable[[], None], known: str | None, deadline: float
) -> str | None:
    """Polls, because the store's own wait does not let Ctrl-C through."""
    for _ in _polls(deadline):
        check_peers()
        if store.check([_KEY]) and (ticket := store.get(_KEY).decode()) != known:
            return ticket
    return None


def _ticket_from_rank(parent: _core.Group, rank: int, label: bytes, deadline: float) -> str | None:
    while (message := _message_from_rank(parent, rank, deadline)) is not None:
        if message.startswith(label):
            return message.removeprefix(label).decode()
    return None


def _message_from_rank(parent: _core.Group, rank: int, deadline: float) -> bytes | None:
    """Polls, because a wait that outlasted the parent's timeout would fail the parent."""
    inbox = array("B", bytes(_LONGEST_MESSAGE))
    arrival = messages.receive(parent, inbox, rank, messages.TICKET_TAG)
    try:
        for _ in _polls(deadline):
            if arrival.poll():
                break
    finally:
        arrival.cancel()  # This does nothing to a receive that has finished.
    try:
        arrival.wait()
    except AbortedError:
        if parent.error() is not None:
            raise
        return None
    return inbox[: arrival.count()].tobytes()


def _polls(deadline: float) -> Iterator[None]:
    pause = 0.0005
    while time.monotonic() < deadline:
        yield
        time.sleep(pause)
        pause = min(pause * 1.25, _LONGEST_PAUSE)


def _host(store: Store) -> str | None:
    """Gives the store's host, which all ranks can reach. This does not contact the store."""
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, TCPStore) else None
