"""The backend "muster" of torch.distributed. Importing this module registers it.

group.py has the process group that PyTorch calls. It hands each call to a channel (channel.py), which runs it at once or on a thread
(lane.py). operations.py turns the call's tensors into calls of the library. futures.py orders callbacks among the calls, registry.py
lets a compiled graph wait for one, ddp.py keeps one alive for DDP, and compiler.py keeps torch.compile out of all that.
"""

import torch.distributed as dist

from muster.torch.group import NAME, ProcessGroup


def register() -> None:
    if NAME not in dist.Backend.backend_list:
        dist.Backend.register_backend(NAME, ProcessGroup, extended_api=True, devices=["cpu", "cuda"])


register()
