"""What the parts of a communicator share: its group, and the one way to make a call on it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, TypeVar

import gompi
from gompi._stand_ins.mpi.constants import ERR_COMM, ERR_ROOT
from gompi._stand_ins.mpi.errors import translated, wrong
from gompi._stand_ins.mpi.memory import on_device
from gompi._stand_ins.mpi.pending import Pending

B = TypeVar("B", bound="Base")


class Base:
    _bound: gompi.Group | None = None

    @property
    def _group(self) -> gompi.Group:
        if self._bound is None:
            raise wrong(ERR_COMM, "the communicator is null or freed, or MPI.Init has not run")
        return self._bound

    @property
    def rank(self) -> int:
        return self._group.rank

    @property
    def size(self) -> int:
        return self._group.size

    def Get_rank(self) -> int:
        return self._group.rank

    def Get_size(self) -> int:
        return self._group.size

    def _retained(self: B) -> B:
        """Another handle, for what MPI lets go on after the program has freed this one."""
        handle = object.__new__(type(self))
        vars(handle).update(vars(self))
        return handle

    def _is_root(self, root: int) -> bool:
        if not 0 <= operator.index(root) < self.size:
            raise wrong(ERR_ROOT, f"root {root} is not among the ranks 0 to {self.size - 1}")
        return root == self.rank

    def _call(self, name: str, *arguments: Any, **named: Any) -> Any:
        """Calls a method of the group."""
        try:
            return getattr(self._group, name)(*arguments, **named)
        except gompi.Error as error:
            raise translated(error) from None

    def _issue(
        self,
        wait: bool,
        name: str,
        *arguments: Any,
        then: Callable[[], Any] | None = None,
        **named: Any,
    ) -> Pending:
        """Makes an operation of the array API. With wait it finishes here, on the device too."""
        group = self._group
        try:
            if wait and not any(map(on_device, (*arguments, named.get("out")))):
                getattr(group, name)(*arguments, **named)
                pending = Pending(then=then)
            else:
                pending = Pending([getattr(group.start, name)(*arguments, **named)], group, then)
        except gompi.Error as error:
            raise translated(error) from None
        if wait:
            pending.finish(None)
        return pending
