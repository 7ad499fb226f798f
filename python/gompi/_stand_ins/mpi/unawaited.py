"""Sends that the program cannot wait for, and that must still be delivered before it exits."""

from __future__ import annotations

import contextlib

import gompi
from gompi._stand_ins.mpi.errors import translated


class Unawaited:
    """It takes no lock, since a finalizer or a signal handler may send during a method."""

    def __init__(self) -> None:
        self._works: set[gompi.Work] = set()
        self._sweep_at = 0

    def add(self, work: gompi.Work) -> None:
        self._works.add(work)
        if len(self._works) >= self._sweep_at:
            for other in self._works.copy():
                with contextlib.suppress(gompi.Error):  # It is another send's, and wait raises it.
                    if other.done():
                        self._works.discard(other)
            self._sweep_at = 2 * len(self._works)

    def wait(self) -> None:
        for work in self._works.copy():
            try:
                work.wait()
            except gompi.Error as error:
                raise translated(error) from None
            finally:
                self._works.discard(work)
        self._sweep_at = 0


buffered_sends, freed_sends = Unawaited(), Unawaited()
