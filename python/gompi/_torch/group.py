"""The objects that torch holds.

A group that is gompi's alone is a Group, whose methods torch calls without its dispatcher. One
that shares its devices with another backend, or has been shrunk, is torch's own ProcessGroup with
a Backend inside.
"""

from __future__ import annotations

import contextlib
import threading
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store

from gompi import _core
from gompi._errors import ArgumentError, Error
from gompi._torch import compat, rendezvous
from gompi._torch.fast_paths import FastPaths
from gompi._torch.runner import Runner

NAME = "gompi"
_finishing = threading.Lock()


def create(request: Any) -> Group | Backend:
    """Makes the group or backend that init_process_group or new_group asks for."""
    backends, device = compat.requested()
    if backends is None and not compat.BACKEND_IS_SUBCLASSABLE:
        raise ArgumentError(
            f"gompi: torch {torch.__version__} can make a gompi group only through "
            "init_process_group or new_group"
        )
    alone = backends is not None and set(backends.values()) == {NAME}
    if not alone and not compat.BACKEND_IS_SUBCLASSABLE:
        raise ArgumentError(
            f"gompi: torch {torch.__version__} cannot share one group between gompi and another "
            f"backend ({backends}). Upgrade torch, or give init_process_group the other backend "
            'alone and make a second group with new_group(backend="gompi")'
        )
    if getattr(request, "enable_reconfigure", False):
        if backends is None or not alone:
            raise ArgumentError(
                f"gompi: enable_reconfigure needs gompi as the only backend, not {backends}"
            )
        from gompi._torch.reconfigure import ReconfigurableGroup

        compat.mend_functional_all_gather()
        return ReconfigurableGroup(request, device, [torch.device(kind) for kind in backends])
    store, timeout = request.store, request.timeout
    members = request.global_ranks_in_group or range(request.group_size)
    connected = rendezvous.connect(store, request.group_rank, members, timeout, device, _world())
    runner = Runner(connected, timeout)
    if backends is None or not alone:
        return Backend(runner, device)
    compat.mend_functional_all_gather()
    return Group(runner, store, device, [torch.device(kind) for kind in backends])


def _world() -> _core.Group | None:
    """Gives the default group, if there is one and gompi serves it."""
    world: Any = dist.group.WORLD
    parts = [world]
    if world is not None and not isinstance(world, _Member):
        parts = [world._get_backend(device) for device in world._device_types]
    return next((part._runner.group for part in parts if isinstance(part, _Member)), None)


def _finish_destroying() -> None:
    """Destroys the remaining groups, since torch stops at one that raises.

    Otherwise the program could never call init_process_group again.
    """
    destroy = compat.enclosing_destroy()
    if destroy is None or not _finishing.acquire(blocking=False):
        return
    try:
        while True:  # Each group raises at most once.
            with contextlib.suppress(Error):
                return destroy()
    finally:
        _finishing.release()


@compat.hidden_from_dynamo
class _Member(FastPaths):
    """What Group and Backend have in common besides the operations."""

    # The stand-in for Gloo changes the name that programs see. torch's C++ code must see the real
    # one, or it would look for Gloo's own objects.
    backend_name = NAME

    def getBackendName(self) -> str:
        return NAME

    def name(self) -> str:
        return self.backend_name

    _get_backend_name = name

    def shutdown(self) -> None:
        try:
            self._runner.close()
        except Error:
            _finish_destroying()
            raise

    def abort(self) -> None:
        self._runner.abort()

    def _get_sequence_number_for_group(self) -> int:
        return self._runner.sequence

    def _set_sequence_number_for_group(self) -> None:
        """The count starts at zero on every rank."""

    def set_timeout(self, timeout: timedelta) -> None:
        self._runner.timeout.set(timeout)

    _set_default_timeout = set_timeout


@compat.hidden_from_dynamo
class Backend(_Member, compat.BackendBase):  # type: ignore[misc]
    """torch's handle on the backend of one device."""

    # Some versions crash on any of these that is left to the base class.
    supports_shrinking = compat.BACKEND_IS_SUBCLASSABLE
    supports_coalescing = False  # batch_isend_irecv then gives a work for each request.
    supports_time_estimate = _supports_time_estimate = False
    supports_reconfigure = supports_window = supports_abort_hooks = False

    def __init__(self, runner: Runner, device: torch.device | None, splits: bool = True) -> None:
        if compat.BACKEND_IS_SUBCLASSABLE:
            compat.BackendBase.__init__(self, runner.rank, runner.size)
        self._attach(runner)
        self._device, self._splits = device, splits
        _backends.add(self)

    @property
    def supports_splitting(self) -> bool:
        return self._splits

    @property
    def options(self) -> Any:
        return compat.backend_options(self._runner.timeout.value)

    def supports_tensor_alloc(self, device: object) -> bool:
        return False

    def eager_connect_single_device(self, device: torch.device) -> None:
        """The group was connected when it was made."""

    def perform_nocolor_split(self, device: torch.device) -> None:
        """Ranks outside a new group play no part in making it."""

    def split(self, store: Store, ranks: list[int], options: Any) -> Backend | None:
        if self._runner.rank not in ranks:
            return None
        timeout = getattr(options, "_timeout", self._runner.timeout.value)
        group = rendezvous.split(self._runner.group, ranks, store, timeout, self._device)
        return Backend(Runner(group, timeout), self._device)

    def shrink(self, exclude: list[int], flags: int = 0, options: object = None) -> Backend:
        group = self._runner.group.shrink(exclude)
        return Backend(Runner(group, self._runner.timeout.value), self._device)

    def shutdown(self) -> None:
        _backends.discard(self)
        super().shutdown()

    def abort(self) -> None:
        _backends.discard(self)
        super().abort()


# C++ may be a backend's only owner, and not every version keeps the Python object alive.
_backends: set[Backend] = set()


@compat.hidden_from_dynamo
class Group(_Member, dist.ProcessGroup):  # type: ignore[misc]
    """A process group in which gompi serves every device."""

    _bypasses_dispatcher = True

    def __init__(
        self,
        runner: Runner,
        store: Store,
        device: torch.device | None,
        device_types: list[torch.device],
    ) -> None:
        base: Any = dist.ProcessGroup
        base.__init__(self, runner.rank, runner.size)
        self._attach(runner)
        self._store, self._devices = store, device_types
        self._name = self._description = ""
        self._splits: Counter[tuple[int, ...]] = Counter()
        self.bound_device_id = device
        self._backend = Backend(runner, device)
        # new_group asks for the backend of a numbered device, and split_group for a type's.
        self._numbered_backend = self._backend
        if not compat.NEW_GROUP_CHECKS_PARENT:
            self._numbered_backend = Backend(runner, device, splits=False)
        _backends.difference_update((self._backend, self._numbered_backend))
        if compat.BACKEND_IS_SUBCLASSABLE:  # The dispatcher's kernels look for a backend.
            self._set_default_backend(base.BackendType.CUSTOM)
            for kind in device_types:
                self._register_backend(kind, base.BackendType.CUSTOM, self._backend)

    def rank(self) -> int:
        return self._runner.rank

    def size(self) -> int:
        return self._runner.size

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> Store:
        return self._store

    @property
    def _device_types(self) -> list[torch.device]:
        return self._devices

    def _get_backend(self, device: torch.device) -> Any:
        if setter := compat.timeout_setter(self.set_timeout):
            return setter
        return self._backend if torch.device(device).index is None else self._numbered_backend

    def split_group(
        self,
        ranks: Sequence[int],
        timeout: timedelta | None = None,
        opts: object = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: list[torch.device] | None = None,
    ) -> Group | None:
        members = tuple(ranks)
        if not all(0 <= rank < self.size() for rank in members):
            raise ArgumentError(f"gompi: cannot split ranks {ranks} from a group of {self.size()}")
        if self.rank() not in members:
            return None
        # torch's name for the new group can differ between its ranks, so it cannot be the key.
        self._splits[members] += 1
        store = PrefixStore(f"split/{members}/{self._splits[members]}", self._store)
        timeout, device = timeout or self._runner.timeout.value, self.bound_device_id
        connected = rendezvous.split(self._runner.group, members, store, timeout, device)
        group = Group(Runner(connected, timeout), store, device, device_types or self._devices)
        group.backend_name = self.backend_name
        group.setGroupName(group_name or f"{self._name}:split:{members}")
        group.setGroupDesc(group_desc or f"{self._description}:split")
        return group
