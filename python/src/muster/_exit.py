"""Closes what a process has left open when it ends, and fails the process if that shows a fault."""

import atexit
import functools
import multiprocessing
import multiprocessing.util
import os
import sys
import threading
from collections.abc import Callable, Iterable

from muster import _library
from muster.errors import Error, PeerError, Timeout

Close = Callable[[], None]

# Each gives the closing functions of what is still open. The last one is asked first.
owners: list[Callable[[], Iterable[Close]]] = []


def _close_all() -> bool:
    """Returns whether the program was at fault. A peer that is gone or late reports that for itself."""
    faulty = False
    for owner in reversed(owners):
        for close in list(owner()):
            try:
                close()
            except Error as error:
                print("muster:", error, file=sys.stderr)
                faulty = faulty or not isinstance(error, PeerError | Timeout)
    return faulty


@atexit.register
def _end_program() -> None:
    if _close_all():
        _library.load().muster_fail_at_exit()


def _end_fork() -> None:
    # Python waits for the process's threads only after this, and they may still make calls.
    threading._shutdown()  # type: ignore[attr-defined]
    if _close_all():
        end = os._exit  # with which multiprocessing is about to end the process
        os._exit = lambda status: end(status or 1)


@functools.cache
def watch(pid: int) -> None:
    """Covers this process if multiprocessing has forked it, since it then ends without the exit handlers."""
    if multiprocessing.parent_process() and multiprocessing.get_start_method(allow_none=True) != "spawn":
        multiprocessing.util.Finalize(None, _end_fork, exitpriority=-sys.maxsize)
