"""Enters calls in PyTorch's registry, where `wait_tensor` finds them by the storage of their results.

Only `wait_tensor` takes a call out again, and it waits for every call on that storage. So a call that the program has waited
for in another way stays until the program has waited for the others too.
"""

from collections import Counter

import torch
from torch._C import _distributed_c10d as c10d

_unawaited: Counter[int] = Counter()  # by storage


def add(result: torch.Tensor, work: c10d.Work) -> None:
    c10d._register_work(result, work)
    _unawaited[result.untyped_storage()._cdata] += 1


def release(result: torch.Tensor) -> None:
    """Follows the wait for a call that was added with this result."""
    storage = result.untyped_storage()._cdata
    _unawaited[storage] -= 1
    if _unawaited[storage] <= 0:
        del _unawaited[storage]
        torch.ops._c10d_functional.wait_tensor(result)
