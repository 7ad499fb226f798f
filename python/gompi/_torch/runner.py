"""Hands calls on tensors to the core, on the right stream, and makes their works.

A blocking call on a device runs on the current stream. An asynchronous one runs on the group's
own stream, behind what the current one holds at that moment.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor

from gompi import _core, _library
from gompi._core import BLOCK, NONE, START
from gompi._errors import ArgumentError, Error
from gompi._torch import compat, streams
from gompi._torch.compat import dispatch_modes, profiler, raw_stream
from gompi._torch.futures import Completer
from gompi._torch.tensors import REAL_TYPES, Staging, Tensors
from gompi._torch.work import FINISHED, DeviceTransfer, HostWork, StreamWork, Work, Works

_NAMES = {
    getattr(_core, name): "gompi:" + name.lower()
    for name in (
        *("BARRIER", "ALL_REDUCE", "REDUCE", "BROADCAST", "ALL_GATHER", "REDUCE_SCATTER"),
        *("ALL_TO_ALL", "GATHER", "SCATTER", "SEND", "RECV"),
    )
}
_Submit = Callable[[int, int, list[Tensor] | None], _core.Work | None]  # mode, stream, what to keep


class Batch:
    """Calls issued together. Its sends and receives start only when all their copies are made:
    with one of them parked, the first launch of a copy kernel would block the host for good."""

    def __init__(self, requests: list[object] | None) -> None:
        self.requests = requests  # of batch_isend_irecv, which does not say when it has ended
        self.works: list[Work] = []
        self.starts: list[Callable[[], None]] = []


class _ThisThread(threading.local):
    batch: Batch | None = None


class Runner:
    """One rank's side of a group."""

    def __init__(self, group: _core.Group) -> None:
        self.group, self.sides = group, streams.Sides()
        self._dense = _dense_submitter(group, self.sides)
        self.rank, self.size = group.rank, group.size
        self.sequence = 0  # collectives so far
        self.monitored_barriers = 0
        self._completer = Completer(group.abort)
        # With copies of results to put back: calls on the host, and the devices of Sides.
        self._unwritten: set[Work] = set()
        self._unwritten_sides: set[int] = set()
        self._thread = _ThisThread()
        self._join_works: deque[Work] = deque(maxlen=16)

    def in_place(
        self, kind: int, tensor: Tensor, asynchronous: bool, op: int, root: int
    ) -> Work | None:
        """A short cut for the usual all_reduce, reduce or broadcast. It gives None for others."""
        watched = profiler._is_profiler_enabled or dispatch_modes()
        if type(tensor) is not Tensor or watched or self._unwritten or self._completer.fenced:
            return None
        if self._unwritten_sides and not asynchronous and tensor.is_cuda:
            return None
        mode = START if asynchronous else BLOCK
        if tensor.is_neg() or (call := self._dense(mode, kind, op, root, tensor)) is False:
            return None
        self.sequence += 1
        if not asynchronous:
            return FINISHED
        work: Work
        if (device := tensor.get_device()) < 0:
            work = HostWork(call, [tensor], None, self._completer)
        else:
            work = StreamWork(self.group, call, self.sides[device], [tensor], [tensor])
        return self._started(work, tensor.numel())

    def out_of_place(
        self, kind: int, source: Tensor, out: Tensor, asynchronous: bool, op: int = 0
    ) -> Work:
        """all_gather, reduce_scatter or all_to_all of even blocks, with the same short cut."""
        watched = profiler._is_profiler_enabled or dispatch_modes()
        if (
            type(source) is type(out) is Tensor
            and not (asynchronous or watched or self._unwritten or self._completer.fenced)
            and not (source.is_neg() or out.is_neg() or (self._unwritten_sides and out.is_cuda))
            and self._dense(BLOCK, kind, op, 0, source, out) is not False
        ):
            self.sequence += 1
            return FINISHED
        return self.collective(kind, source, out, asynchronous, op)

    def collective(
        self,
        kind: int,
        source: Tensors | None,
        out: Tensors | None,
        asynchronous: bool,
        op: int = 0,
        root: int = 0,
        *,
        outputs: list[Tensor] | None = None,
        staging: Staging | None = None,
        **details: Any,
    ) -> Work:
        """Any collective, as `_core.Group.call` takes it. outputs is what its Work reports."""
        if dispatch_modes():
            _refuse_tracing()
        if self._completer.fenced:
            self._completer.drain()
        if outputs is None:
            outputs = _listed(source if out is None else out)
        staging = staging or Staging()
        if op == _core.PREMUL_SUM and source is not None and isinstance(details["scale"], Tensor):
            if out is None and (kind != _core.REDUCE or self.rank == root):
                out = source
            source, op = staging.premultiplied(source, details.pop("scale")), _core.SUM
        read, write = self._use_of_source(kind, root) if out is None else (True, False)
        in_buffer = NONE if source is None else staging.buffer(source, read, write)
        out_buffer = NONE if out is None else staging.buffer(out, False, True)
        if type_name := staging.type_name():
            if op:
                raise ArgumentError(f"gompi: cannot reduce torch.{type_name}; convert it first")
            details["type_name"] = type_name

        call = self.group.call
        if profiler._is_profiler_enabled:
            call = self._recorded(kind, source, out)

        def submit(mode: int, stream: int, keep: list[Tensor] | None) -> _core.Work | None:
            self.sequence += 1
            return call(mode, kind, op, in_buffer, out_buffer, stream, root, keep, **details)

        if not asynchronous:
            self._run_blocking(submit, staging)
            return FINISHED
        start = self._start_on_host if staging.device < 0 else self._start_on_side
        return self._started(start(submit, staging, outputs), outputs[0].numel() if outputs else 0)

    def _run_blocking(self, submit: _Submit, staging: Staging) -> None:
        # The core keeps calls in order, but knows nothing of the copies round them.
        device = staging.device
        if self._unwritten:
            self.finish_copies()
        if device in self.sides and (staging.has_reads() or device in self._unwritten_sides):
            self.sides[device].precede_current()
            self._unwritten_sides.discard(device)
        staging.read_in()
        if device < 0:
            submit(BLOCK, 0, staging.held)
        else:
            submit(BLOCK, raw_stream(device), None)
        staging.write_back()

    def _start_on_host(self, submit: _Submit, staging: Staging, outputs: list[Tensor]) -> Work:
        staging.read_in()
        work = HostWork(submit(START, 0, staging.held), outputs, staging, self._completer)
        if staging.has_copies():  # the result must arrive even if nobody waits
            self._unwritten.add(work)
            self._completer.submit(functools.partial(self._write_back, work))
        return work

    def _start_on_side(self, submit: _Submit, staging: Staging, outputs: list[Tensor]) -> Work:
        side = self.sides[staging.device]
        side.follow_current()
        try:
            if staging.has_reads():
                with torch.cuda.stream(side.stream):
                    staging.read_in()
            mode = BLOCK if staging.on_host else START  # a wait orders only streams
            call = submit(mode, side.handle, None)
        except BaseException:
            streams.reserve(staging.held, side.stream)  # no Work will hold what the copies use
            raise
        if staging.has_copies():
            self._unwritten_sides.add(side.device)
            with torch.cuda.stream(side.stream):
                staging.write_back()
        return StreamWork(self.group, call, side, outputs, staging.held)

    def finish_copies(self) -> None:
        """Lets earlier host calls fill their non-contiguous tensors, which the next may read."""
        for work in tuple(self._unwritten):
            self._write_back(work)

    def _write_back(self, work: Work) -> None:
        try:
            work.wait()
        finally:
            self._unwritten.discard(work)

    def _use_of_source(self, kind: int, root: int) -> tuple[bool, bool]:
        """Whether a call with no separate output reads its source, and whether it writes it."""
        if kind == _core.BROADCAST:
            return self.rank == root, self.rank != root
        if kind in (_core.REDUCE, _core.GATHER):
            return True, self.rank == root
        return True, True

    def _started(self, work: Work, count: int) -> Work:
        if count == 1 and compat.called_by_join():
            self._join_works.append(work)  # Join hands it to C++ and drops the Python half
        if (batch := self._thread.batch) and batch.requests is None:
            batch.works.append(work)
        if compat.compiled_code_awaits_eager_calls():
            work.wait()  # its wait_tensor knows only the calls that passed the dispatcher
        return work

    def _recorded(
        self, kind: int, source: Tensors | None, out: Tensors | None
    ) -> Callable[..., _core.Work | None]:
        """`_core.Group.call`, as an event in the profiler."""
        inputs, outputs = _listed(source), _listed(out)
        sizes = {
            "input bytes": sum(tensor.nbytes for tensor in inputs),
            "output bytes": sum(tensor.nbytes for tensor in outputs),
            "group size": self.size,
        }

        def submit(*arguments: Any, **details: Any) -> _core.Work | None:
            with compat.record_function(_NAMES[kind], inputs or outputs, sizes):
                return self.group.call(*arguments, **details)

        return submit

    def transfer(self, kind: int, tensor: Tensor, peer: int, tag: int) -> Work:
        """Starts a send or a receive."""
        if dispatch_modes():
            _refuse_tracing()
        staging, sending = Staging(), kind == _core.SEND
        # A short message leaves the rest as it was. On a device, the kernel that would copy that
        # rest could block the host behind a parked send, as in Batch.
        buffer = staging.buffer(tensor, sending or tensor.is_cpu, not sending)
        staging.read_in()
        source, out = (buffer, NONE) if sending else (NONE, buffer)
        if staging.device < 0:
            work, stream = HostWork(None, [tensor], staging), 0
        else:
            work, stream = DeviceTransfer([tensor], staging), raw_stream(staging.device)
        submit = self.group.call
        if profiler._is_profiler_enabled:
            submit = self._recorded(kind, *((tensor, None) if sending else (None, tensor)))

        details: dict[str, Any] = {"peer": peer, "tag": tag, "type_name": staging.type_name()}

        def start() -> None:
            work.call = submit(START, kind, 0, source, out, stream, 0, staging.held, **details)

        batch = self._thread.batch
        if batch is None or batch.requests is not None:
            requests = compat.enclosing_batch()
            if batch is None or batch.requests is not requests:  # or an error cut the last short
                batch = self._thread.batch = None if requests is None else Batch(requests)
        if batch is None:
            start()
            return work
        batch.works.append(work)
        batch.starts.append(start)
        if batch.requests is not None and len(batch.starts) == len(batch.requests):
            self.end_batch()
        return work

    def begin_batch(self) -> None:
        self._thread.batch = Batch(None)

    def end_batch(self) -> Work:
        batch, self._thread.batch = self._thread.batch, None
        if batch is None:
            return FINISHED
        for start in batch.starts:
            start()
        return Works(batch.works)

    def close(self) -> None:
        self._completer.drain()  # callbacks may have collectives still to issue
        try:
            self.group.close()
        finally:
            self._release()

    def abort(self) -> None:
        """torch forgets a group that it aborts, so this closes it too."""
        self.group.abort()
        with contextlib.suppress(Error):
            self.group.close()
        self._release()

    def _release(self) -> None:
        self._completer.close()
        self._join_works.clear()
        self._unwritten_sides.clear()
        while self.sides:
            _, side = self.sides.popitem()
            side.release()


def _dense_submitter(
    group: _core.Group, sides: streams.Sides
) -> Callable[..., _core.Work | Literal[False] | None]:
    """See cabi/python_tensors.c. Where torch cannot serve it, every call takes the long way."""
    if describer := compat.tensor_describer():
        context = group.handle, _core.settle, describer, REAL_TYPES
        choosers = raw_stream, sides.handle_behind_current
        return _library.builtin("gompi_py_submit_tensors", *context, *choosers)
    return lambda *_: False


def _refuse_tracing() -> None:
    if compat.being_traced():
        raise ArgumentError(
            "gompi: make_fx would leave this call out of its graph; use torch's functional "
            "collectives, or torch.compile"
        )


def _listed(tensors: Tensors | None) -> list[Tensor]:
    if tensors is None:
        return []
    return tensors if isinstance(tensors, list) else [tensors]
