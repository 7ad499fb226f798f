"""Starts a group through torch's store: rank 0 publishes a ticket, and the others read it."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Sequence
from datetime import timedelta

import torch
from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from gompi import _core
from gompi._errors import StaleTicketError, TimedOutError

_KEY = "gompi/ticket"
_LONGEST_PAUSE = 0.05


def connect(
    store: Store, rank: int, members: Sequence[int], timeout: timedelta, device: torch.device | None
) -> _core.Group:
    """members has the global number of each rank."""
    size, seconds = len(members), timeout.total_seconds()
    ordinal = device.index if device is not None and device.type == "cuda" else None

    def join(ticket: str) -> _core.Group:
        return _core.init(
            rank=rank, size=size, job_ranks=members, ticket=ticket, timeout=seconds, device=ordinal
        )

    if rank == 0:
        ticket = _core.new_ticket(_host(store), seconds)
        store.set(_KEY, ticket)
        group = join(ticket)
        with contextlib.suppress(RuntimeError):  # not every store can delete
            store.delete_key(_KEY)
        return group

    # The store outlives a restart, so the key may hold an earlier attempt's ticket. Polling,
    # unlike the store's own wait, also lets Ctrl-C through.
    deadline, pause, stale = time.monotonic() + seconds, 0.0005, None
    while time.monotonic() < deadline:
        if store.check([_KEY]) and (ticket := store.get(_KEY).decode()) != stale:
            try:
                return join(ticket)
            except StaleTicketError:
                stale = ticket
        time.sleep(pause)
        pause = min(pause * 1.25, _LONGEST_PAUSE)
    raise TimedOutError(
        f"gompi: rank {members[rank]} waited {seconds:g} s for rank {members[0]}, which never "
        "arrived to make this group; check that it is running and that all ranks make their "
        "groups in the same order"
    )


def _host(store: Store) -> str | None:
    """A host that all ranks reach, if the store tells of one."""
    while isinstance(store, PrefixStore):
        store = store.underlying_store
    return store.host if isinstance(store, TCPStore) else None
