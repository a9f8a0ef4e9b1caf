"""Gives the callbacks of a call's future their turn among the calls.

PyTorch runs a callback as soon as its future is complete, which is sooner on some ranks than on others. If the callback makes a call,
the ranks would then differ in their order of calls, and if it waits for a later call, it would hold that one up. So a callback runs
at the place among its lane's calls at which it was added, as it does with NCCL. Other lanes do not wait for it, since it may depend on
their progress. Each call carries its place in the program, by which a channel tells that a callback has come too late.

The futures must be of PyTorch's own class, since no other can carry an error to C++. So that class's methods are wrapped, and
treat all other futures as before.
"""

from __future__ import annotations

import functools
import itertools
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import torch
from torch._C import Future

if TYPE_CHECKING:
    from muster.torch.lane import Lane

Value = TypeVar("Value")
Result = TypeVar("Result")


class Turn(NamedTuple):
    begun: Future[None]  # completes once the lane's earlier calls have ended
    over: threading.Event


@dataclass
class Callbacks:
    """Stands for the callbacks of one call's future, and of the futures that come of it."""

    lane: Lane
    over: threading.Event  # is set once the call has ended and the callbacks so far have run


# By future, the calls that it comes of. They are all on one lane. None are listed if it comes of several lanes, or of other futures too.
_origins: weakref.WeakKeyDictionary[object, list[Callbacks]] = weakref.WeakKeyDictionary()
_then, _add_done_callback, _collect_all = Future.then, Future.add_done_callback, torch._C._collect_all


class Place(NamedTuple):
    """Where a call stands in the program's order. That of a callback stands where the callback was added."""

    number: int
    in_callback: bool


class _Running(threading.local):
    callback: Place | None = None


_numbers, _running = itertools.count(), _Running()


def current_place() -> Place:
    return _running.callback or Place(next(_numbers), False)


def take_turns(future: object, origins: list[Callbacks]) -> None:
    """Makes a future's callbacks wait for their turn, and those of the futures that come of it."""
    _wrap_pytorch()
    _origins[future] = origins


def _is_ours(future: object) -> bool:
    return type(future) is Future and future in _origins  # A subclass may not be hashable.


def _schedule(future: Future[Value], callback: Callable[[Future[Value]], Result]) -> tuple[Future[None] | None, Callable[[Future[Value]], Result]]:
    """Returns the turn that a callback must wait for, if any, and the callback bound to the current place."""
    place = Place(current_place().number, True)

    def placed(done: Future[Value]) -> Result:
        outer, _running.callback = _running.callback, place
        try:
            return callback(done)
        finally:
            _running.callback = outer

    origins = _origins[future]
    if not origins or origins[0].lane.is_current:
        return None, placed
    if future.done():  # The callback then runs at once, as PyTorch promises, but not before those that were added earlier.
        for origin in origins:
            origin.over.wait()
        return None, placed
    turn = origins[0].lane.next_turn()
    for origin in origins:
        origin.over = turn.over
    return turn.begun, placed


def _then_in_turn(future: Future[Value], callback: Callable[[Future[Value]], object]) -> object:
    if not _is_ours(future):
        return _then(future, callback)
    turn, placed = _schedule(future, callback)
    chained = _then(future, placed) if turn is None else _then(turn, lambda _: _then(future, placed).wait())
    take_turns(chained, _origins[future])
    return chained


def _add_in_turn(future: Future[Value], callback: Callable[[Future[Value]], None]) -> None:
    turn, placed = _schedule(future, callback) if _is_ours(future) else (None, callback)
    if turn is None:
        _add_done_callback(future, placed)
    else:
        _add_done_callback(turn, lambda _: _add_done_callback(future, placed))


def _collect_in_turn(futures: list[Future[Value]]) -> object:
    collected, parts = _collect_all(futures), [_origins[future] for future in futures if _is_ours(future)]
    if parts:
        origins = [origin for part in parts for origin in part]
        one_lane = len(parts) == len(futures) and all(parts) and len({origin.lane for origin in origins}) == 1
        take_turns(collected, origins if one_lane else [])
    return collected


@functools.cache
def _wrap_pytorch() -> None:
    Future.then, Future.add_done_callback, torch._C._collect_all = _then_in_turn, _add_in_turn, _collect_in_turn  # type: ignore[method-assign, assignment]
