"""Shows calls as events in torch's profiler."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch import Tensor

from gompi import _core
from gompi._table import OPERATIONS
from gompi._torch import compat

_NAMES = {kind: "gompi:" + operation.name for kind, operation in OPERATIONS.items()}


def recorded(
    group: _core.Group, kind: int, inputs: list[Tensor], outputs: list[Tensor]
) -> Callable[..., _core.Work | None]:
    """Gives a form of `group.call` that the profiler records."""
    sizes = {
        "input bytes": sum(tensor.nbytes for tensor in inputs),
        "output bytes": sum(tensor.nbytes for tensor in outputs),
        "group size": group.size,
    }

    def submit(*arguments: Any, **details: Any) -> _core.Work | None:
        with compat.record_function(_NAMES[kind], inputs or outputs, sizes):
            return group.call(*arguments, **details)

    return submit
