"""Gives the callbacks of a call's future their turn among the calls.

PyTorch runs a callback as soon as its future is complete, which is sooner on some ranks than on others. If the callback makes a call,
the ranks would then differ in their order of calls, and if it waits for a later call, it would hold that one up. So a callback runs
after the calls that were made before it was added, and before the later ones, as it does with NCCL.

The futures must be of PyTorch's own class, since no other can carry an error to C++. So that class's methods are wrapped, and
treat all other futures as before.
"""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import torch
from torch._C import Future

Value = TypeVar("Value")

# Returns a future that completes once the calls so far have ended, or None if the caller need not wait for them.
NextTurn: TypeAlias = "Callable[[], Future[None] | None]"

_turns: weakref.WeakKeyDictionary[object, NextTurn] = weakref.WeakKeyDictionary()  # by future
_then, _add_done_callback, _collect_all = Future.then, Future.add_done_callback, torch._C._collect_all


def take_turns(future: object, next_turn: NextTurn | None) -> None:
    """Makes a future's callbacks wait for their turn, and those of the futures that come of it."""
    if next_turn:
        _wrap_pytorch()
        _turns[future] = next_turn


def _turn_of(future: Future[Value]) -> Future[None] | None:
    return _turns[future]() if future in _turns and not future.done() else None


def _then_in_turn(future: Future[Value], callback: Callable[[Future[Value]], object]) -> object:
    turn = _turn_of(future)
    chained = _then(future, callback) if turn is None else _then(turn, lambda _: _then(future, callback).wait())
    take_turns(chained, _turns.get(future))
    return chained


def _add_in_turn(future: Future[Value], callback: Callable[[Future[Value]], None]) -> None:
    if (turn := _turn_of(future)) is None:
        _add_done_callback(future, callback)
    else:
        _add_done_callback(turn, lambda _: _add_done_callback(future, callback))


def _collect_in_turn(futures: list[Future[Value]]) -> object:
    collected, turns = _collect_all(futures), {_turns.get(future) for future in futures}
    take_turns(collected, turns.pop() if len(turns) == 1 else None)
    return collected


@functools.cache
def _wrap_pytorch() -> None:
    Future.then, Future.add_done_callback, torch._C._collect_all = _then_in_turn, _add_in_turn, _collect_in_turn  # type: ignore[method-assign, assignment]
