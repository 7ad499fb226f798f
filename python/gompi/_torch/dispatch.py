"""Sends a call through torch's dispatcher when a dispatch mode or a tensor subclass must see it.

Other calls on a Group bypass the dispatcher, which would take longer than a small collective. From
the dispatcher a call comes back to the group's Backend, with plain tensors.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch.utils._python_dispatch import TorchDispatchMode

from gompi._torch import compat, dispatch_kernels
from gompi._torch.compat import dispatch_modes
from gompi._torch.tensors import WrapperError

_Method = TypeVar("_Method", bound=Callable[..., Any])


class Dispatching:
    """The base of a class with dispatchable methods."""

    _bypasses_dispatcher = False


def dispatchable(method: _Method) -> _Method:
    """Marks a method that torch's ProcessGroup has under the same name."""

    @functools.wraps(method)
    def choose_route(self: Dispatching, *arguments: Any, **keywords: Any) -> Any:
        if not (dispatch_modes() and _may_dispatch(self)):
            try:
                return method(self, *arguments, **keywords)
            except WrapperError:  # It is raised before anything is sent.
                if not _may_dispatch(self):
                    raise
        return _dispatch(self, method.__name__, arguments, keywords)

    return cast(_Method, choose_route)


def _may_dispatch(group: Dispatching) -> bool:
    return group._bypasses_dispatcher and not compat.dispatch_is_disabled()


def _dispatch(group: Any, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    # torch's own method turns the options into the operator's arguments. On this group it would
    # call the override again, so it is called on an empty one, which _ReplaceGroup then swaps.
    empty = cast(Any, dist.ProcessGroup)(group.rank(), group.size())
    method = getattr(empty, name, None) or getattr(empty, compat.OLDER_NAMES[name])
    # The fast paths pass on their defaults, which not every overload of torch's method takes.
    arguments = tuple(argument for argument in arguments if argument is not None)
    keywords = {key: value for key, value in keywords.items() if value is not None}
    if len(arguments) > 1:
        keywords.pop("root", None)
    with dispatch_kernels.serving((*arguments, *keywords.values())), _ReplaceGroup(group):
        return method(*arguments, **keywords)


class _ReplaceGroup(TorchDispatchMode):
    """Puts a group into the next collective, before any other mode or a subclass sees that."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._group = group

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Otherwise torch would import its compiler, which takes seconds.

    def __torch_dispatch__(
        self, operator: Any, _types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        if operator.namespace == "c10d":
            args = list(args)
            position = next(i for i, arg in enumerate(args) if isinstance(arg, torch.ScriptObject))
            args[position] = self._group.boxed()
        return operator(*args, **kwargs or {})
