"""torch's reconfigure interface: one process group object whose members change."""

from __future__ import annotations

import contextlib
import secrets
from datetime import timedelta
from typing import Any

import torch
from torch._C._distributed_c10d import PrefixStore

from gompi import _core
from gompi._errors import ArgumentError, Error
from gompi._torch import compat, rendezvous
from gompi._torch.group import Group
from gompi._torch.runner import Runner
from gompi._torch.work import FINISHED, Work


def retire(runner: Runner) -> None:
    """Releases a group without waiting for its peers.

    An idle group is closed first, since an abort could fail a peer that is still finishing the
    last call that all have made.
    """
    with contextlib.suppress(Error):
        status = runner.group.status()
        if not status["transfers"] and all(v["issued"] == v["finished"] for v in status["vcis"]):
            runner.group.set_timeout(1)
            runner.group.close()
    runner.abort()


def _unconnected(rank: int, size: int, timeout: timedelta, why: str) -> Runner:
    """Gives a runner on which every call fails, and says why."""
    runner = Runner(_core.init(rank=0, size=1), timeout)
    runner.group.abort(why)
    runner.rank, runner.size = rank, size
    return runner


@compat.hidden_from_dynamo
class ReconfigurableGroup(Group):
    """What enable_reconfigure=True gives. It has no peers until its first reconfigure."""

    supports_reconfigure = True

    def __init__(
        self, request: Any, device: torch.device | None, device_types: list[torch.device]
    ) -> None:
        why = "it was made with enable_reconfigure, and has no peers until it is reconfigured"
        runner = _unconnected(request.group_rank, request.group_size, request.timeout, why)
        super().__init__(runner, request.store, device, device_types)
        self._handle = f"gompi:{request.group_rank:04}:{secrets.token_hex(8)}"

    def get_reconfigure_handle(self) -> str:
        return self._handle

    def reconfigure(self, opts: Any) -> Work:
        """Ends the calls in flight, and connects to the owners of the handles before it returns."""
        handles = opts.handles if isinstance(opts.handles, list) else sorted(opts.handles)
        if self._handle not in handles or len(set(handles)) < len(handles):
            raise ArgumentError(
                f"gompi: the handles must be those of all ranks, each once, and so include this "
                f"rank's own ({self._handle}), but they are {handles}"
            )
        rank, timeout = handles.index(self._handle), self._runner.timeout.value
        self._replace(_unconnected(rank, len(handles), timeout, "its last reconfigure has failed"))
        store = PrefixStore(f"reconfigure/{opts.uuid}", self._store)
        group = rendezvous.connect(
            store, rank, range(len(handles)), opts.timeout or timeout, self.bound_device_id
        )
        group.set_timeout(timeout.total_seconds())
        self._replace(Runner(group, timeout))
        return FINISHED

    def _replace(self, runner: Runner) -> None:
        retire(self._runner)
        for member in self, self._backend, self._numbered_backend:
            member._attach(runner)
