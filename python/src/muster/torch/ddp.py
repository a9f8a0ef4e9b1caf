"""Keeps alive the call that DDP hands from its forward pass to its backward pass, under `join`.

DDP's reducer holds only the C++ part of that call's Work. Once Python has freed the rest, a wait for it would never end.
"""

import functools
import weakref

from torch._C._distributed_c10d import Reducer, Work

_kept: weakref.WeakKeyDictionary[Reducer, Work] = weakref.WeakKeyDictionary()


@functools.cache
def keep_forward_calls() -> None:
    hand_over = Reducer._set_forward_pass_work_handle

    def keep_and_hand_over(reducer: Reducer, work: Work, use_static_world_size: bool) -> None:
        _kept[reducer] = work
        hand_over(reducer, work, use_static_world_size)

    Reducer._set_forward_pass_work_handle = keep_and_hand_over  # type: ignore[method-assign, assignment]
