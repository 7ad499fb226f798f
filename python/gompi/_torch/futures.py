"""Futures of calls on host memory. Only a program that asks for one pays for threads."""

from __future__ import annotations

import atexit
import contextlib
import sys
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
_pools: weakref.WeakSet[_Pool] = weakref.WeakSet()
exiting = threading.Event()  # Once it is set, callers complete their own futures.

_EXIT_SECONDS = 10.0
"""How long an exiting process waits for the calls that only its threads can see through."""


def promise(outcome: Job) -> tuple[Future[Any], Job]:
    """Gives a future, and the job that completes it with what outcome returns or raises."""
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


def run_in_background(job: Job) -> None:
    """Runs job on a thread of its own, or here if the interpreter is exiting."""
    if exiting.is_set():
        job()
    else:
        _start_thread(job)


def _start_thread(job: Job) -> threading.Thread:
    thread = threading.Thread(target=job, name="gompi", daemon=True)
    thread.start()
    _threads.add(thread)
    return thread


class _Pool:
    """Threads that take turns to wait for a group's collectives, in the order in which they finish.

    One is always spare while another runs callbacks, which may wait for a later future.
    """

    def __init__(self) -> None:
        self._threads: set[threading.Thread] = set()
        self._jobs: SimpleQueue[tuple[Job, Job] | None] = SimpleQueue()
        self._turn = threading.Lock()
        self._changed = threading.Condition()  # It guards the threads and the counts.
        self._unfinished = self._calling_back = 0
        _pools.add(self)

    def includes_caller(self) -> bool:
        return threading.current_thread() in self._threads

    def submit(self, wait: Job, then: Job) -> None:
        with self._changed:
            self._keep_one_spare()
            self._jobs.put((wait, then))
            self._unfinished += 1

    def _keep_one_spare(self) -> None:
        if len(self._threads) == self._calling_back:
            self._threads.add(_start_thread(self._serve))

    def _serve(self) -> None:
        while self._serve_one():  # A job's tensors are freed with that function's frame.
            with self._changed:
                self._calling_back -= 1
                self._unfinished -= 1
                self._changed.notify_all()
        self.stop()  # This passes the request on to the next thread.

    def _serve_one(self) -> bool:
        with self._turn:
            if not (job := self._jobs.get()):
                return False
            with contextlib.suppress(Exception):  # The Work raises it again.
                job[0]()
        with self._changed, contextlib.suppress(RuntimeError):  # No thread can start at exit.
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

    def stop(self) -> None:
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
        self._pool = _Pool()

    def submit(self, wait: Job, then: Job = lambda: None) -> None:
        if self._pool.includes_caller() or exiting.is_set():
            with contextlib.suppress(Exception):
                wait()  # Waiting on this thread keeps a chain of callbacks within the fence.
            then()
        else:
            self._pool.submit(wait, then)

    def complete(self, wait: Job, future: Job) -> None:
        """Submits the completion of a future, which may run the user's callbacks."""
        self.submit(wait, future)
        if compat.in_backward() and not self._pool.includes_caller():
            self.fenced = self.fenced or compat.callbacks_may_communicate()
            compat.after_backward(self.drain)  # Ctrl-C cannot interrupt DDP's own wait, in C++.

    def drain(self) -> None:
        """Waits for the jobs submitted so far, and for the callbacks that they run."""
        if self._pool.includes_caller():
            return
        try:
            self._pool.drain()
        except KeyboardInterrupt:
            self._abort()
            raise
        self.fenced = False

    def close(self) -> None:
        """Ends the threads. The group is closed first, so every job is about to end."""
        pool, self._pool = self._pool, _Pool()
        pool.stop()
        if not pool.includes_caller():
            pool.drain()
        pool.join()


class _ThreadStopper:
    """Ends the threads once the last exit handler has run, which is when atexit releases it.

    A daemon thread that is inside torch's C++ when the interpreter ends aborts the process.
    """

    def __del__(self) -> None:
        for pool in _pools:
            pool.stop()
        # Finalizers may still need the groups, so they are closed only to end a thread's wait.
        # A program that an exception has ended does not wait long, as its peers may never come.
        seconds = 1.0 if hasattr(sys, "last_value") else _EXIT_SECONDS
        if not _join_threads(seconds):
            print(
                f"gompi: closing all groups, because {seconds:g} s into this process's exit a call "
                "still waits for a peer; wait for every work and future before exiting",
                file=sys.stderr,
            )
            _library.load().gompi_close_all()
            _join_threads(1.0)


atexit.register(lambda _: exiting.set(), _ThreadStopper())


def _join_threads(seconds: float) -> bool:
    """Whether they all end in time."""
    deadline = time.monotonic() + seconds
    for thread in (threads := list(_threads)):
        thread.join(max(0, deadline - time.monotonic()))
    return not any(thread.is_alive() for thread in threads)
