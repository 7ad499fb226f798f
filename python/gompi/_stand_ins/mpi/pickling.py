"""MPI.pickle, which the lower-case methods use."""

from __future__ import annotations

import pickle as standard
from collections.abc import Callable
from typing import Any


class Pickle:
    """Programs choose another serializer with `MPI.pickle.__init__(dumps, loads)`."""

    def __init__(
        self,
        dumps: Callable[..., bytes] | None = None,
        loads: Callable[[Any], Any] | None = None,
        protocol: int | None = None,
        threshold: int | None = None,
    ) -> None:
        self._dumps, self._loads = dumps or standard.dumps, loads or standard.loads
        self.PROTOCOL = standard.HIGHEST_PROTOCOL if protocol is None and not dumps else protocol

    def dumps(self, obj: object) -> bytes:
        return self._dumps(obj) if self.PROTOCOL is None else self._dumps(obj, self.PROTOCOL)

    def loads(self, data: Any) -> Any:
        """An empty message stands for None."""
        if not len(data):
            return None
        return self._loads(data if self._loads is standard.loads else bytes(data))


pickle = Pickle()
