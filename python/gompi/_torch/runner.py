"""Hands calls on tensors to the core, on the right stream, and makes their works.

A blocking call on a device runs on the current stream. An asynchronous one runs on the group's
own stream, behind what the current one holds at that moment.
"""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal

import torch
from torch import Tensor

from gompi import _core, _in_flight, _library
from gompi._core import BLOCK, START
from gompi._errors import ArgumentError, Error
from gompi._table import ALL_REDUCE
from gompi._torch import compat, overlap, streams
from gompi._torch.compat import dispatch_modes, profiler, raw_stream
from gompi._torch.device_work import StreamWork
from gompi._torch.futures import Completer
from gompi._torch.host_work import DenseWork, HostWork
from gompi._torch.interrupted import ENDS_THE_CALL, interrupted_call
from gompi._torch.ordering import Backlog, Order, await_all
from gompi._torch.overlap import Use
from gompi._torch.submission import Submit, describe, listed, use_of_source
from gompi._torch.tensors import REAL_TYPES, Staging, Tensors
from gompi._torch.timeout import Timeout
from gompi._torch.transfers import Transfers
from gompi._torch.work import FINISHED, Work


class _OverlapError(Exception):
    """The core has refused a call, or would, because its outputs overlap its other tensors."""


class Runner:
    """One rank's side of a group."""

    def __init__(self, group: _core.Group, timeout: timedelta) -> None:
        self.group, self.sides, self.order = group, streams.Sides(), Order(group)
        self.timeout, self.transfers = Timeout(group, timeout), Transfers(group, self.order)
        self.submit_dense = _dense_submitter(group, self.sides)
        self.rank, self.size = group.rank, group.size
        self.sequence = 0  # The number of collectives so far.
        self.monitored_barriers = 0
        self.completer, self._backlog = Completer(group.abort), Backlog(group)
        # Host collectives that are postponed, or have results in copies yet to be written back.
        self.unwritten: set[HostWork] = set()
        self.unwritten_sides: set[int] = set()  # Devices whose Side may still be writing back.
        self.in_transfer = self.order.transfers.calls  # The sends and receives in flight.
        self._thread = self.transfers.thread
        self._note = self.order.host_collectives.note
        self._join_works: deque[Work] = deque(maxlen=16)

    def in_place(
        self, kind: int, tensor: Tensor, asynchronous: bool, op: int, root: int
    ) -> Work | None:
        """The fast path of all_reduce, reduce and broadcast. It gives None if it does not apply."""
        if (
            type(tensor) is not Tensor
            or profiler._is_profiler_enabled
            or dispatch_modes()
            or self.unwritten
            or self.completer.fenced
            or (self.unwritten_sides and not asynchronous and tensor.is_cuda)
            or (self.in_transfer and self._beside_transfer(tensor))
            or tensor.is_neg()
        ):
            return None
        try:
            call = self.submit_dense(START if asynchronous else BLOCK, kind, op, root, tensor)
        except BaseException as error:
            if tensor.is_cpu and not isinstance(error, ENDS_THE_CALL):
                self.follow_interrupted(tensor, [(tensor, True)])
            raise
        if call is False:
            return None
        self.sequence += 1
        if not asynchronous:
            return FINISHED
        written = kind == ALL_REDUCE or use_of_source(self.rank, kind, root)[1]
        if call is not None and tensor.is_cpu:
            self._note(call.handle, written)
            return self._started(DenseWork(call, tensor, self.completer), tensor.numel())
        return self._enqueued(call, [tensor], [(tensor, written)])

    def out_of_place(
        self, kind: int, source: Tensor, out: Tensor, asynchronous: bool, op: int
    ) -> Work | None:
        """The fast path of all_gather, reduce_scatter and all_to_all with even blocks."""
        if (
            not type(source) is type(out) is Tensor
            or profiler._is_profiler_enabled
            or dispatch_modes()
            or self.unwritten
            or self.completer.fenced
            or (self.unwritten_sides and not asynchronous and out.is_cuda)
            or (self.in_transfer and (self._beside_transfer(source) or self._beside_transfer(out)))
            or source.is_neg()
            or out.is_neg()
        ):
            return None
        try:
            call = self.submit_dense(START if asynchronous else BLOCK, kind, op, 0, source, out)
        except ArgumentError:  # Nothing was sent, and the general path copes with overlap.
            return None
        except BaseException as error:
            if source.is_cpu and not isinstance(error, ENDS_THE_CALL):
                self.follow_interrupted(source, [(source, False), (out, True)])
            raise
        if call is False:
            return None
        self.sequence += 1
        if not asynchronous:
            return FINISHED
        if call is not None and out.is_cpu:
            self._note(call.handle, True)
            return self._started(DenseWork(call, out, self.completer), out.numel())
        return self._enqueued(call, [source, out], [(source, False), (out, True)])

    def _enqueued(self, call: _core.Work | None, held: list[Tensor], uses: list[Use]) -> Work:
        """Makes the work of a fast path's call on a device. Its last tensor is its output."""
        out = held[-1]
        work = StreamWork(self.group, call, self.sides[out.get_device()], [out], held)
        work.enter(self.order.device_collectives, uses)
        return self._started(work, out.numel())

    def follow_interrupted(
        self, keep: object, uses: list[Use], staging: Staging | None = None
    ) -> None:
        """Treats a blocking call on the host as asynchronous, after a signal handler has raised."""
        in_flight = self.order.host_collectives
        work = HostWork(interrupted_call(self.group, keep), [], in_flight, staging)
        work.enter(uses)
        if staging is not None and staging.has_copies():
            self._finish_later(work)

    def _beside_transfer(self, tensor: Tensor) -> bool:
        """Whether a send or receive in flight may be using the tensor's memory."""
        if tensor.layout is not torch.strided:
            return True
        return bool(self.order.transfers.conflicts([(tensor, True)]))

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
        """Runs any collective, as `_core.Group.call` takes it. Its Work reports `outputs`."""
        if self.completer.fenced:
            self.completer.drain()
        if outputs is None:
            outputs = listed(source if out is None else out)
        # Overlap is rare and the core checks for it anyway, so a call is first tried as it is.
        for copy_outputs in (False, True):
            attempt = Staging() if staging is None else staging.fork()
            attempt.copy_outputs = copy_outputs
            submit = describe(self.group, attempt, kind, source, out, op, root, details)
            try:
                work = self._run(submit, attempt, outputs, asynchronous)
                break
            except (ArgumentError, _OverlapError):
                if copy_outputs or not overlap.conflict_within(attempt.uses):
                    raise
        self.sequence += 1
        if not asynchronous:
            return Work(outputs) if outputs else FINISHED
        return self._started(work, outputs[0].numel() if outputs else 0)

    def _run(
        self, submit: Submit, staging: Staging, outputs: list[Tensor], asynchronous: bool
    ) -> Work:
        if asynchronous and staging.device < 0 and not staging.wraps:
            return self._start_on_host(submit, staging, outputs)
        blocking = not asynchronous or staging.wraps
        try:
            if self.in_transfer or self.unwritten or staging.wraps or staging.has_reads():
                self._await_earlier(staging, blocking)
        except BaseException as error:
            # The peers make this call, so it must happen although a signal handler has raised.
            if staging.device < 0 and not isinstance(error, ENDS_THE_CALL):
                self._start_on_host(submit, staging, outputs)
            raise
        if not blocking:
            return self._start_on_side(submit, staging, outputs)
        self._run_blocking(submit, staging)
        return self.finished(staging.device, outputs) if asynchronous else FINISHED

    def _await_earlier(self, staging: Staging, blocking: bool) -> None:
        """The core keeps collectives in order, but not their copies, or sends and receives."""
        if self.in_transfer:
            await_all(self.order.transfers.conflicts(staging.uses))
            if not staging.uses:
                self.transfers.write_back_arrivals()
        if staging.wraps:  # Its memory is unknown, so no other collective may run beside it.
            self.order.host_collectives.enter_noted()
            await_all(list(self.order.host_collectives.calls))
        elif staging.on_host and staging.has_reads():
            await_all(self.order.host_collectives.conflicts(staging.uses))
        if self.unwritten:
            if blocking or staging.on_host:
                self.finish_copies()
            self._backlog.drain()

    def finished(self, device: int, outputs: list[Tensor]) -> Work:
        """Gives a work for what has run on the host, or is enqueued on the current stream."""
        if device < 0:
            return Work(outputs)
        self.sides[device].follow_current()
        return StreamWork(self.group, None, self.sides[device], outputs, [])

    def _run_blocking(self, submit: Submit, staging: Staging) -> None:
        device = staging.device
        if device in self.sides and (staging.has_reads() or device in self.unwritten_sides):
            self.sides[device].precede_current()
            self.unwritten_sides.discard(device)
        staging.read_in()
        try:
            if device < 0:
                submit(BLOCK, 0, staging.held)
            else:
                submit(BLOCK, raw_stream(device), staging.held if staging.on_host else None)
            staging.write_back()
        except ENDS_THE_CALL:
            raise
        except BaseException:
            if device < 0:
                self.follow_interrupted(staging.held, staging.uses, staging)
            elif not staging.on_host:
                staging.write_back()  # The stream orders it after the call.
            raise

    def _start_on_host(self, submit: Submit, staging: Staging, outputs: list[Tensor]) -> Work:
        in_flight = self.order.host_collectives
        earlier = self.order.transfers.conflicts(staging.uses) if self.in_transfer else []
        if staging.has_reads():
            earlier += in_flight.conflicts(staging.uses)
        elif self.unwritten:
            earlier += [c for c in in_flight.conflicts(staging.uses) if c in self.unwritten]
        work = HostWork(None, outputs, in_flight, staging, self.completer)

        def start() -> None:
            staging.read_in()
            work.call = submit(START, 0, staging.held)

        if not (earlier or self._backlog.queue):
            start()
        elif not staging.copy_outputs and overlap.conflict_within(staging.uses):
            raise _OverlapError  # The core's own refusal would come too late.
        else:
            work.postponed = self._backlog.add(earlier, start)
        work.enter(staging.uses)
        if work.postponed or staging.has_copies():
            self._finish_later(work)
        return work

    def _finish_later(self, work: HostWork) -> None:
        """Has another thread wait for a call, whose results must arrive even if nobody waits."""
        self.unwritten.add(work)
        self.completer.submit(functools.partial(self._write_back, work))

    def _start_on_side(self, submit: Submit, staging: Staging, outputs: list[Tensor]) -> Work:
        side = self.sides[staging.device]
        side.follow_current()
        try:
            if staging.has_reads():
                with torch.cuda.stream(side.stream):
                    staging.read_in()
            mode = BLOCK if staging.on_host else START  # wait() does not hold the host.
            call = submit(mode, side.handle, None)
        except BaseException:
            streams.reserve(staging.held, side.stream)  # No Work will hold what the copies use.
            raise
        if staging.has_copies():
            self.unwritten_sides.add(side.device)
            with torch.cuda.stream(side.stream):
                staging.write_back()
        work = StreamWork(self.group, call, side, outputs, staging.held)
        work.enter(self.order.device_collectives, staging.uses)
        return work

    def finish_copies(self) -> None:
        """Lets earlier host calls fill their non-contiguous tensors, which the next may read."""
        for work in tuple(self.unwritten):
            work.wait()
            self.unwritten.discard(work)

    def _write_back(self, work: HostWork) -> None:
        with contextlib.suppress(Error):  # The work and the group raise it again.
            if not work.wait_until_exit():
                return  # The thread must end, so a finalizer's next call does the writing back.
        self.unwritten.discard(work)

    def _started(self, work: Work, count: int) -> Work:
        if count == 1 and compat.called_by_join():
            self._join_works.append(work)  # Join hands it to C++ and drops the Python object.
        if (batch := self._thread.batch) and batch.requests is None:
            batch.works.append(work)
        if compat.compiled_code_awaits_eager_calls():
            work.wait()  # Compiled code can wait only for calls that passed the dispatcher.
        return work

    def close(self) -> None:
        if not _in_flight.exiting_from_a_wait():  # Then the peers may never join the calls.
            self.completer.drain()  # Callbacks may still have collectives to issue.
            await_all(list(self.unwritten))  # At exit, no thread writes them back.
            self.transfers.drain()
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
        self.completer.close()
        self._join_works.clear()
        self.order.clear()
        self.unwritten_sides.clear()
        while self.sides:
            _, side = self.sides.popitem()
            side.release()


def _dense_submitter(
    group: _core.Group, sides: streams.Sides
) -> Callable[..., _core.Work | Literal[False] | None]:
    """See cabi/python_tensors.c. If torch cannot serve it, no call takes a fast path."""
    if describer := compat.tensor_describer():
        context = group.handle, _core.settle, describer, REAL_TYPES
        choosers = raw_stream, sides.handle_behind_current
        return _library.builtin("gompi_py_submit_tensors", *context, *choosers)
    return lambda *_: False
