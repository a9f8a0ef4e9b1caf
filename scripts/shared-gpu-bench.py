"""Times torch.distributed in processes that share one GPU: a float32 allreduce and an FSDP2 step, on the backend muster and on its peers.

NCCL reads its settings once in a process, so each contender has processes of its own. They take turns in every round, and the others sleep.
A figure is the median of the rounds, of the slowest rank's mean time for a call. The result of every timed call is checked.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.synchronize import Barrier
from typing import NamedTuple, cast

import torch
import torch.distributed as dist

TUNED = {"NCCL_SOCKET_NTHREADS": "4", "NCCL_NSOCKS_PERTHREAD": "2", "NCCL_BUFFSIZE": "33554432"}
CONTENDERS = {"muster": ("muster", {}), "NCCL": ("nccl", {}), "tuned NCCL": ("nccl", TUNED), "Gloo": ("gloo", {})}
STEP = 0  # in place of a size in bytes, it stands for the FSDP2 step
WIDTH, LAYERS = 1024, 8
TURN_SECONDS = 0.03  # A contender makes as many calls in a round as fit in this, and at least one.
MOST_CALLS = 40  # Each multiplies the values by the number of ranks, and they must stay finite.
ANSWER_SECONDS = 60  # for a rank to answer, which at first includes its start

# Forks need not import PyTorch again. This process never starts CUDA, which they could not then use.
forks = multiprocessing.get_context("fork")


class Turn(NamedTuple):
    seconds: float
    loss: float  # of a step, which the contenders must agree on


class Rank:
    def __init__(self, device: str, start: Barrier) -> None:
        from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
        from torch.distributed.fsdp import fully_shard

        self.device, self.start, self.rank, self.size = device, start, dist.get_rank(), dist.get_world_size()
        torch.manual_seed(0)
        layers = [torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.LayerNorm(WIDTH), torch.nn.GELU()) for _ in range(LAYERS)]
        self.model = torch.nn.Sequential(*layers).to(device)
        self.batch = torch.randn(self.size, 64, WIDTH)[self.rank].to(device)
        if dist.get_backend() == "gloo":  # A new mesh would put NCCL in its place.
            mesh = DeviceMesh.from_group(cast(dist.ProcessGroup, dist.group.WORLD), device)
        else:
            mesh = init_device_mesh(device, (self.size,))
        for module in *layers, self.model:
            fully_shard(module, mesh=mesh)
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.5)

    def settle(self) -> None:
        if self.device == "cuda":
            torch.cuda.synchronize()

    def measure(self, call: Callable[[], object], calls: int) -> float:
        self.settle()
        self.start.wait(ANSWER_SECONDS)
        began = time.perf_counter()
        for _ in range(calls):
            call()
        self.settle()
        took = time.perf_counter() - began
        self.start.wait(ANSWER_SECONDS)  # or this rank's check would take the GPU from those that are still being timed
        return took / calls

    def allreduce(self, size: int, calls: int) -> Turn:
        """The number of ranks is a power of two, so the repeated sums are exact."""
        pattern = torch.arange(size // 4, dtype=torch.int32, device=self.device).remainder_(251).float()
        tensor = pattern + self.rank
        seconds = self.measure(lambda: dist.all_reduce(tensor), calls)
        if not torch.equal(tensor, (pattern * self.size + self.size * (self.size - 1) // 2) * float(self.size ** (calls - 1))):
            raise RuntimeError(f"a wrong sum of {size} bytes")
        return Turn(seconds, 0)

    def step(self) -> Turn:
        losses = []

        def train() -> None:
            self.optimizer.zero_grad()
            losses.append(torch.nn.functional.mse_loss(self.model(self.batch), self.batch.sin()))
            losses[0].backward()  # type: ignore[no-untyped-call]
            self.optimizer.step()

        return Turn(self.measure(train, 1), losses[0].item())


def serve(name: str, rank: int, size: int, store: str, device: str, start: Barrier, orders: Connection) -> None:
    import muster.torch  # noqa: F401

    backend, settings = CONTENDERS[name]
    # NCCL refuses two ranks on one GPU, unless it takes them for different hosts.
    os.environ.update(settings, NCCL_HOSTID=f"rank-{rank}", NCCL_SOCKET_IFNAME="=lo", NCCL_IB_DISABLE="1", GLOO_SOCKET_IFNAME="lo")
    torch.set_num_threads(1)
    if device == "cuda":
        torch.cuda.set_device(0)
    dist.init_process_group(backend, f"file://{store}", rank=rank, world_size=size)
    me = Rank(device, start)
    me.allreduce(8, 1)
    orders.send(Turn(0, 0))
    while orders.poll(10 * ANSWER_SECONDS):
        task, calls = orders.recv()
        orders.send(me.step() if task == STEP else me.allreduce(task, calls))


class Contender:
    """The processes of one backend. Once any has failed, its turns take infinitely long."""

    def __init__(self, name: str, size: int, folder: str, device: str) -> None:
        self.name, self.failed = name, False
        self.pipes: list[Connection] = []
        self.processes = []
        self.start = forks.Barrier(size)
        for rank in range(size):
            ours, theirs = forks.Pipe()
            process = forks.Process(target=serve, args=(name, rank, size, f"{folder}/{name[0]}{size}", device, self.start, theirs), daemon=True)
            process.start()
            theirs.close()
            self.pipes.append(ours)
            self.processes.append(process)

    def answer(self) -> Turn:
        turns: dict[Connection, Turn] = {}
        try:
            while silent := [pipe for pipe in self.pipes if pipe not in turns]:
                if not wait(silent, ANSWER_SECONDS):
                    raise TimeoutError
                turns.update({pipe: pipe.recv() for pipe in silent if pipe.poll()})
            return Turn(max(turn.seconds for turn in turns.values()), turns[self.pipes[0]].loss)
        except (EOFError, OSError):
            print(f"{self.name} has failed with {len(self.pipes)} processes", file=sys.stderr)
            self.failed = True
            self.stop()
            return Turn(math.inf, math.nan)

    def take_turn(self, task: int, calls: int) -> Turn:
        if self.failed:
            return Turn(math.inf, math.nan)
        for pipe in self.pipes:
            pipe.send((task, calls))
        return self.answer()

    def stop(self) -> None:
        for process in self.processes:
            process.kill()


def compare(contenders: list[Contender], task: int, rounds: int) -> str:
    """Returns a row of the table. Two rounds come before those that count: one to warm up, and one to choose the number of calls."""
    calls, times = [1] * len(contenders), []
    for number in range(-2, rounds):
        turns = [contender.take_turn(task, count) for contender, count in zip(contenders, calls, strict=True)]
        losses = [turn.loss for turn in turns if turn.seconds < math.inf]
        if not all(math.isclose(loss, losses[0], rel_tol=1e-3) for loss in losses):
            raise SystemExit(f"the losses differ: {losses}")
        if number == -1:
            calls = [max(1, min(MOST_CALLS, int(TURN_SECONDS / turn.seconds))) for turn in turns]
        elif number >= 0:
            times.append([turn.seconds for turn in turns])
    medians = [statistics.median(column) for column in zip(*times, strict=True)]
    ratios = [min(peers) / ours for ours, *peers in times]
    cells = "".join(f"{median * 1e6:>12.0f}" for median in medians)
    return f"{task or 'FSDP2 step':>12}{cells}{min(medians[1:]) / medians[0]:>8.1f}  {min(ratios):.1f} to {max(ratios):.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", choices=[2, 4, 8], default=[2, 4])
    parser.add_argument("--sizes", type=int, nargs="+", default=[8, 25 << 20, 256 << 20], metavar="BYTES")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu tries this script out, without NCCL")
    options = parser.parse_args()
    names = [name for name, (backend, _) in CONTENDERS.items() if options.device == "cuda" or backend != "nccl"]

    with tempfile.TemporaryDirectory() as folder:
        fields = {size: [Contender(name, size, folder, options.device) for name in names] for size in options.ranks}
        everyone = [contender for field in fields.values() for contender in field]
        for contender in everyone:
            contender.answer()  # It has started.
        for size, field in fields.items():
            print(f"{size} processes on {options.device}, PyTorch {torch.__version__}, median us of {options.rounds} rounds")
            print(f"{'bytes':>12}{''.join(f'{name:>12}' for name in names)}{'ratio':>8}  least to most")
            for task in *options.sizes, STEP:
                print(compare(field, task, options.rounds), flush=True)
            for contender in field:
                contender.stop()
    sys.exit(any(contender.failed for contender in everyone))


if __name__ == "__main__":
    main()
