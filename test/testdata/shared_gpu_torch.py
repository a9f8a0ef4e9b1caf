"""Trains with DDP and FSDP2 in ranks that are all on the first GPU, and reduces tensors whose memory goes back to the driver in between."""

import sys

import torch
import torch.distributed as dist
from torch_checks import compare_training

import muster.torch  # noqa: F401

device = sys.argv[1] if len(sys.argv) > 1 else "cuda"
dist.init_process_group("muster")
rank, size = dist.get_rank(), dist.get_world_size()
compare_training(device)

for step in range(20):
    tensor = torch.full(((16 + step % 3 * 8) << 20,), float(step + rank), device=device)
    dist.all_reduce(tensor)
    assert (tensor == size * step + size * (size - 1) // 2).all(), f"a wrong sum in step {step}"
    del tensor
    torch.cuda.empty_cache()

if rank == 0:
    print("trained")
dist.destroy_process_group()
