"""An operation of the array API in flight."""

from __future__ import annotations

from gompi import _arguments, _core
from gompi._operand import Operand
from gompi._order import CopyBacks
from gompi._streams import stream_handle


class Work:
    """An operation from `Group.start`. It finishes, and keeps its arrays alive, without help."""

    __slots__ = ("_copy_backs", "_out", "_work")

    def __init__(self, work: _core.Work, out: Operand | None, copy_backs: CopyBacks) -> None:
        self._work = work
        self._out = out
        self._copy_backs = copy_backs

    def wait(self, timeout: float | None = None) -> bool:
        """Blocks until the operation has finished, on the GPU too, and raises its error.

        Gives False if it is still in flight after timeout seconds. Ctrl-C cancels it.
        """
        if not self._work.wait(None if timeout is None else _arguments.seconds("timeout", timeout)):
            return False
        if self._copy_backs.unwritten:
            self._copy_backs.finish_completed()
        if self._out:
            self._out.put_back(None)
        return True

    def done(self) -> bool:
        """Says whether the operation has finished, without blocking, and raises its error."""
        return self._work.poll() and self.wait()

    def cancel(self) -> None:
        """Ends the operation now, so that its host arrays are no longer in use.

        It cannot be taken back from the peers, so this aborts the group, unless it has finished
        or is a receive into host memory that no message has matched.
        """
        self._work.cancel()
        self._copy_backs.finish_completed()  # It must not write to an array later.

    def withdraw(self) -> bool:
        """Ends a receive into host memory that no message has matched, and says whether it did.

        Waiting for it then raises AbortedError. Any other operation just goes on.
        """
        return self._work.withdraw()

    def order(self, stream: object) -> None:
        """Makes a CUDA stream wait for an operation on device arrays. The host does not wait."""
        handle = stream_handle(stream)
        self._work.order(handle)
        if self._out and all(view.on_device for _, _, view in self._out.copies):
            self._out.put_back(self._work, then=handle)

    @property
    def source(self) -> int:
        """The rank that sent the message of a finished receive."""
        return self._work.source()

    @property
    def tag(self) -> int:
        """The tag of the message of a finished receive."""
        return self._work.tag()

    @property
    def count(self) -> int:
        """The number of elements that a finished receive got."""
        return self._work.count() // max(self._out.unit if self._out else 1, 1)
