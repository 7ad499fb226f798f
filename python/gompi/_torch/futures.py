"""Futures of calls on host memory. Only a program that asks for one pays for threads."""

from __future__ import annotations

import atexit
import contextlib
import threading
import time
import weakref
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any

from torch.futures import Future

from gompi import _library
from gompi._torch import compat

Job = Callable[[], object]

_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()
_crews: weakref.WeakSet[_Crew] = weakref.WeakSet()
_exiting = threading.Event()  # Once it is set, callers complete their own futures.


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


class _Crew:
    """Threads that take turns to wait for a group's collectives, in the order in which they finish.

    One is always spare while another runs callbacks, which may wait for a later future.
    """

    def __init__(self) -> None:
        self._threads: set[threading.Thread] = set()
        self._jobs: SimpleQueue[tuple[Job, Job] | None] = SimpleQueue()
        self._turn = threading.Lock()
        self._changed = threading.Condition()  # guards the threads and the counts
        self._unfinished = self._calling_back = 0
        _crews.add(self)

    def includes_caller(self) -> bool:
        return threading.current_thread() in self._threads

    def submit(self, wait: Job, then: Job) -> None:
        with self._changed:
            self._keep_one_spare()
            self._jobs.put((wait, then))
            self._unfinished += 1

    def _keep_one_spare(self) -> None:
        if len(self._threads) == self._calling_back:
            self._threads.add(run_apart(self._serve))

    def _serve(self) -> None:
        while self._serve_one():  # a job's tensors go with that frame
            with self._changed:
                self._calling_back -= 1
                self._unfinished -= 1
                self._changed.notify_all()
        self.dismiss()  # the next one

    def _serve_one(self) -> bool:
        with self._turn:
            if not (job := self._jobs.get()):
                return False
            with contextlib.suppress(Exception):  # the Work raises it again
                job[0]()
        with self._changed, contextlib.suppress(RuntimeError):  # no thread can start at exit
            self._calling_back += 1
            self._keep_one_spare()
        with contextlib.suppress(Exception):
            job[1]()
        return True

    def drain(self) -> None:
        with self._changed:
            # In a forked child the threads are gone.
            if any(thread.is_alive() for thread in self._threads):
                self._changed.wait_for(lambda: self._unfinished <= 0)

    def dismiss(self) -> None:
        """Has the threads end once the jobs submitted so far have."""
        self._jobs.put(None)

    def join(self) -> None:
        with self._changed:
            others = self._threads - {threading.current_thread()}
        for thread in others:
            thread.join()


class Completer:
    """Completes the futures of one group's collectives."""

    def __init__(self, abort: Callable[[], None]) -> None:
        # DDP hooks such as PowerSGD issue collectives from callbacks, while the backward pass
        # goes on to issue the next bucket's. The fence gives every rank the same order: during
        # backward, a new collective waits for the callbacks of the one before.
        self.fenced = False
        self._abort = abort
        self._crew = _Crew()

    def submit(self, wait: Job, then: Job = lambda: None) -> None:
        if self._crew.includes_caller() or _exiting.is_set():
            with contextlib.suppress(Exception):
                wait()  # here, so that a chain of callbacks stays within the fence
            then()
        else:
            self._crew.submit(wait, then)

    def complete(self, wait: Job, future: Job) -> None:
        """Submits the completion of a future, which may run the user's callbacks."""
        self.submit(wait, future)
        if compat.in_backward() and not self._crew.includes_caller():
            self.fenced = self.fenced or compat.callbacks_may_communicate()
            compat.after_backward(self.drain)  # DDP's own wait, in C++, is deaf to Ctrl-C

    def drain(self) -> None:
        """Waits for the jobs submitted so far, and for the callbacks that they run."""
        if self._crew.includes_caller():
            return
        try:
            self._crew.drain()
        except KeyboardInterrupt:
            self._abort()
            raise
        self.fenced = False

    def close(self) -> None:
        """Ends the threads. The group is closed first, so every job is about to end."""
        crew, self._crew = self._crew, _Crew()
        crew.dismiss()
        if not crew.includes_caller():
            crew.drain()
        crew.join()


@atexit.register
def _stop_threads() -> None:
    # A daemon thread that is inside torch's C++ when the interpreter ends aborts the process.
    _exiting.set()
    for crew in _crews:
        crew.dismiss()
    # Later exit handlers may need the groups, so they are closed only to end a thread's wait.
    if not _join_threads():
        _library.load().gompi_close_all()
        _join_threads()


def _join_threads() -> bool:
    """Whether they all end within a second."""
    deadline = time.monotonic() + 1
    for thread in (threads := list(_threads)):
        thread.join(max(0, deadline - time.monotonic()))
    return not any(thread.is_alive() for thread in threads)
