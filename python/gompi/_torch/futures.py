"""Futures of calls on host memory. Only a program that asks for one pays for the thread."""

from __future__ import annotations

import atexit
import contextlib
import threading
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from torch.futures import Future

from gompi import _library
from gompi._torch import compat

Job = Callable[[], object]

_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_completers: weakref.WeakSet[Completer] = weakref.WeakSet()


def promise(outcome: Job) -> tuple[Future[Any], Job]:
    """A future, and the job that completes it with what outcome returns or raises."""
    # Future.set_exception leaves the exception as the value, on which DDP crashes. A callback
    # that raises is the only way to a future that C++ too sees as failed.
    inner: Future[Any] = Future()

    def complete() -> None:
        try:
            value = outcome()
        except Exception as error:
            value = error
        inner.set_result(value)

    return inner.then(_unwrap), complete


def _unwrap(inner: Future[Any]) -> Any:
    value = inner.value()
    if isinstance(value, Exception):
        raise value
    return value


def run_apart(job: Job) -> threading.Thread:
    """Runs job on a thread of its own."""
    thread = threading.Thread(target=job, name="gompi-futures", daemon=True)
    thread.start()
    _threads.add(thread)
    return thread


class Completer:
    """One thread that waits for a group's collectives, in the order in which they finish."""

    def __init__(self, abort: Callable[[], None]) -> None:
        # DDP hooks such as PowerSGD issue collectives from callbacks, while the backward pass
        # goes on to issue the next bucket's. The fence gives every rank the same order: during
        # backward, a new collective waits for the callbacks of the one before.
        self.fenced = False
        self._abort = abort
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        self._unfinished: list[None] = []  # a counter that needs no lock
        self._thread: threading.Thread | None = None
        self._starting = threading.Lock()

    def submit(self, job: Job) -> None:
        if threading.current_thread() is self._thread:
            job()  # a callback that waited for a job queued behind itself would never end
            return
        with self._starting:
            if self._thread is None:
                jobs, unfinished = self._jobs, self._unfinished
                self._thread = run_apart(lambda: _serve(jobs, unfinished))
                _completers.add(self)
        self._unfinished.append(None)
        self._jobs.put(job)
        if compat.in_backward():
            self.fenced = True
            compat.after_backward(self.drain)  # DDP's own wait, in C++, is deaf to Ctrl-C

    def drain(self) -> None:
        """Waits for the jobs submitted so far, and for the callbacks that they run."""
        thread = self._thread
        if thread is None or thread is threading.current_thread():
            return
        if self._unfinished and thread.is_alive():
            reached = threading.Event()
            self._unfinished.append(None)
            self._jobs.put(reached.set)
            try:
                reached.wait()
            except BaseException:
                self._abort()
                raise
        self.fenced = False

    def close(self) -> None:
        """Ends the thread. The group is closed first, so every job is about to end."""
        with self._starting:
            thread, self._thread = self._thread, None
        if thread is not None:
            self._jobs.put(None)
            if thread is not threading.current_thread():
                thread.join()


def _serve(jobs: SimpleQueue[Job | None], unfinished: list[None]) -> None:
    while job := jobs.get():
        with contextlib.suppress(Exception):  # the Work raises it again
            job()
        del job  # or its tensors would live until the next one
        unfinished.pop()


@atexit.register
def _stop_threads() -> None:
    # A daemon thread that is inside torch's C++ when the interpreter ends aborts the process.
    if threads := [thread for thread in _threads if thread.is_alive()]:
        _library.load().gompi_close_all()
        for completer in _completers:
            completer._jobs.put(None)
        for thread in threads:
            thread.join(timeout=1)
