"""Closes what a process has left open when it ends, and fails the process if that shows a fault."""

import atexit
import ctypes
import functools
import multiprocessing
import multiprocessing.util
import os
import sys
from collections.abc import Callable, Iterable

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
        # An exit handler cannot change Python's exit code. These run once Python has shut down, the second one first.
        libc = ctypes.CDLL(None)
        libc["__cxa_atexit"](libc["_exit"], ctypes.c_void_p(1), None)
        libc["__cxa_atexit"](libc.fflush, None, None)


def _end_child() -> None:
    if _close_all():
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(1)


@functools.cache
def watch(pid: int) -> None:
    """Covers this process if it is a child of multiprocessing, which may end without the exit handlers."""
    if multiprocessing.parent_process():
        multiprocessing.util.Finalize(None, _end_child, exitpriority=-sys.maxsize)
