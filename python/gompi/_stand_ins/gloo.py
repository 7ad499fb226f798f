"""Makes every group that a program asks of "gloo" gompi's, while torch still calls it "gloo".

Older versions of torch look for Gloo before they look at registered backends, so registering gompi
under that name would do nothing there. Instead the one function that makes groups is wrapped: it
is asked for gompi, and torch's record of the group then gets the program's own word back.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from torch.distributed import distributed_c10d

_c10d: Any = distributed_c10d
_GLOO, _GOMPI = "gloo", "gompi"


@functools.cache
def install() -> None:
    _c10d._new_process_group_helper = _standing_in(_c10d._new_process_group_helper)


def _standing_in(make_group: Callable[..., Any]) -> Callable[..., Any]:
    signature = inspect.signature(make_group)

    @functools.wraps(make_group)
    def make_group_with_gompi(*arguments: Any, **keywords: Any) -> Any:
        call = signature.bind(*arguments, **keywords)
        asked = call.arguments["backend"]
        config = _c10d.BackendConfig(asked)
        backends = config.get_device_backend_map()
        if _GLOO not in backends.values():
            return make_group(*arguments, **keywords)
        if (_c10d.get_rank() if _c10d.is_initialized() else call.arguments["group_rank"]) == 0:
            _announce()
        call.arguments["backend"] = _c10d.Backend(
            _GOMPI
            if asked == _GLOO
            else ",".join(f"{d}:{_GOMPI if b == _GLOO else b}" for d, b in backends.items())
        )
        group, store = make_group(*call.args, **call.kwargs)
        if group in _c10d._world.pg_map:
            _c10d._world.pg_map[group] = asked, store
            _c10d._world.pg_backend_config[group] = str(config)
            if hasattr(group, "backend_name"):
                group.backend_name = _GLOO
        return group, store

    return make_group_with_gompi


@functools.cache
def _announce() -> None:
    print("gompi: standing in for Gloo", file=sys.stderr, flush=True)
