"""Compares the backend with Gloo. The default group is muster's, and Gloo always works on the host.

As a script, `torch_checks.py DEVICE` makes all the comparisons in a rank that a launcher has started.
"""

import copy
import os
import random
import sys

import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import muster.torch

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.int8, torch.uint8, torch.int32, torch.int64]
ARITHMETIC = [ReduceOp.SUM, ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX]
BITWISE = [ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR]
REDUCTIONS = {
    **{dtype: [*ARITHMETIC, ReduceOp.AVG] for dtype in FLOATS},
    **{dtype: ARITHMETIC + BITWISE for dtype in [*INTEGERS, torch.int16, torch.bool]},
    torch.complex64: [ReduceOp.SUM],
    torch.float8_e4m3fn: [],
}
# Gloo lacks these types, or some operations on them, so it gets the same values in another.
FOR_GLOO = {torch.int16: torch.int32, torch.bool: torch.uint8, torch.float8_e4m3fn: torch.float32, torch.complex64: torch.float32}
# PyTorch has renamed these.
all_gather_single = getattr(dist, "all_gather_single", dist.all_gather_into_tensor)
reduce_scatter_single = getattr(dist, "reduce_scatter_single", dist.reduce_scatter_tensor)


class Case:
    """One operation's arguments. The same seed gives the same values, whichever group they are for."""

    def __init__(self, seed, group, dtype, device, op):
        self.choices = random.Random(seed)  # the same on every rank
        self.values = torch.Generator().manual_seed(seed * 100 + dist.get_rank())
        self.rank, self.size = dist.get_rank(group), dist.get_world_size(group)
        self.group, self.device, self.op = group, device, op
        self.dtype, self.is_gloo = dtype, dist.get_backend(group) == "gloo"
        self.rows = self.choices.choice([0, 1, 2, 7, 100, 1000, 30000])
        self.root = self.choices.randrange(self.size)
        self.strided, self.asynchronous = self.choices.random() < 0.3, self.choices.random() < 0.5
        self.counts = [[self.choices.randrange(self.rows + 1) for _ in range(self.size)] for _ in range(self.size)]

    def tensor(self, rows=None):
        """The values are small whole numbers, whose sums and products are exact in every type."""
        low, high = (0, 2) if self.dtype == torch.bool else (0, 3) if self.dtype == torch.uint8 else (-2, 3)
        values = torch.randint(low, high, (self.rows if rows is None else rows, 3), generator=self.values)
        if self.is_gloo:
            return values.to(FOR_GLOO.get(self.dtype, self.dtype))
        tensor = (values * (1 + 1j) if self.dtype.is_complex else values).to(self.device, self.dtype)
        return tensor.T.contiguous().T if self.strided and not self.dtype.is_complex else tensor

    def tensors(self, counts=None):
        return [self.tensor(rows) for rows in counts or [self.rows] * self.size]

    def call(self, function, *arguments, **keywords):
        work = function(*arguments, group=self.group, async_op=self.asynchronous, **keywords)
        if self.asynchronous:
            work.wait()


def all_reduce(case):
    case.call(dist.all_reduce, tensor := case.tensor(), case.op)
    return [tensor]


def reduce(case):
    if case.is_gloo:
        return all_reduce(case) if case.rank == case.root else all_reduce(case)[:0]
    case.call(dist.reduce, tensor := case.tensor(), op=case.op, group_dst=case.root)
    return [tensor] if case.rank == case.root else []


def reduce_scatter_tensor(case):
    tensor, out = case.tensor(case.rows * case.size), case.tensor()
    case.call(reduce_scatter_single, out, tensor, case.op)
    return [out]


def reduce_scatter(case):
    tensors = case.tensors(case.choices.choice([None, case.counts[0]]))
    out = case.tensor(len(tensors[case.rank]))
    if case.is_gloo:  # It takes only equal sizes.
        case.call(dist.all_reduce, whole := torch.cat(tensors), case.op)
        return [whole.split([len(tensor) for tensor in tensors])[case.rank]]
    case.call(dist.reduce_scatter, out, tensors, case.op)
    return [out]


def broadcast(case):
    case.call(dist.broadcast, tensor := case.tensor(), group_src=case.root)
    return [tensor]


def all_gather(case):
    counts = case.choices.choice([[case.rows] * case.size, case.counts[0]])
    tensor, outs = case.tensor(counts[case.rank]), case.tensors(counts)
    if case.is_gloo:
        dist.all_gather_object(outs, tensor, group=case.group)
    else:
        case.call(dist.all_gather, outs, tensor)
    return outs


def all_gather_tensor(case):
    case.call(all_gather_single, out := case.tensor(case.rows * case.size), case.tensor())
    return [out]


def gather(case):
    outs = case.tensors() if case.rank == case.root else None
    case.call(dist.gather, case.tensor(), outs, group_dst=case.root)
    return outs or []


def scatter(case):
    case.call(dist.scatter, out := case.tensor(), case.tensors() if case.rank == case.root else None, group_src=case.root)
    return [out]


def all_to_all_single(case):
    case.call(dist.all_to_all_single, out := case.tensor(case.rows * case.size), case.tensor(case.rows * case.size))
    return [out]


def all_to_all_uneven(case):
    sent, received = case.counts[case.rank], [counts[case.rank] for counts in case.counts]
    case.call(dist.all_to_all_single, out := case.tensor(sum(received)), case.tensor(sum(sent)), received, sent)
    return [out]


def all_to_all(case):
    sent, received = case.counts[case.rank], [counts[case.rank] for counts in case.counts]
    tensors, outs = case.tensors(sent), case.tensors(received)
    if case.is_gloo:
        case.call(dist.all_to_all_single, whole := torch.cat(outs), torch.cat(tensors), received, sent)
        return whole.split(received)
    case.call(dist.all_to_all, outs, tensors)
    return outs


def ring(case):
    if case.size == 1:
        return []
    out, tensor = case.tensor(), case.tensor()
    transfers = [(dist.irecv, out, case.rank - 1), (dist.isend, tensor, case.rank + 1)]
    transfers = [dist.P2POp(function, data, group=case.group, group_peer=peer % case.size) for function, data, peer in transfers]
    case.choices.shuffle(transfers)
    for work in dist.batch_isend_irecv(transfers):
        work.wait()
    return [out]


REDUCING = [all_reduce, reduce, reduce_scatter_tensor, reduce_scatter]
MOVING = [broadcast, all_gather, all_gather_tensor, gather, scatter, all_to_all_single, all_to_all_uneven, all_to_all, ring]


def compare_operations(seed, device, share=1.0):
    """Tries every operation with every type and reduction, or a share of those, in a group of all ranks and in one of all but the first."""
    choices = random.Random(seed)
    members = [list(range(dist.get_world_size())), list(range(dist.get_world_size()))[1:] or [0]]
    groups = [(ranks, dist.new_group(ranks), dist.new_group(ranks, backend="gloo")) for ranks in members]
    cases = [(operation, dtype, None) for operation in MOVING for dtype in REDUCTIONS]
    cases += [(operation, dtype, op) for operation in REDUCING for dtype, ops in REDUCTIONS.items() for op in ops]
    for operation, dtype, op in choices.sample(cases, int(share * len(cases))):
        (ranks, ours, gloo), case_seed = choices.choices(groups, [3, 1])[0], choices.getrandbits(32)
        if dist.get_rank() not in ranks:
            continue
        name = f"seed {seed}: {operation.__name__} of {dtype} by {op} among {ranks}"
        got = operation(Case(case_seed, ours, dtype, device, op))
        want = operation(Case(case_seed, gloo, dtype, "cpu", ReduceOp.SUM if op == ReduceOp.AVG else op))
        for mine, theirs in zip(got, want, strict=True):
            theirs = theirs / len(ranks) if op == ReduceOp.AVG else theirs * (1 + 1j) if dtype.is_complex else theirs
            mine, theirs = mine.cpu().to(torch.complex128), theirs.to(dtype).to(torch.complex128)
            tolerance = 4 * torch.finfo(dtype).eps if op == ReduceOp.AVG else 0
            torch.testing.assert_close(mine, theirs, rtol=0, atol=tolerance, msg=lambda text, name=name: f"{name}: {text}")
    for ranks, ours, gloo in groups:
        if dist.get_rank() in ranks:
            dist.destroy_process_group(ours)
            dist.destroy_process_group(gloo)


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(8, 33), torch.nn.Tanh(), torch.nn.Linear(33, 33), torch.nn.Tanh(), torch.nn.Linear(33, 1))


def train(model, device, rank=0, size=1):
    """Trains on a share of one batch, so that the weights do not depend on the number of ranks."""
    x = torch.randn(120, 8, generator=torch.Generator().manual_seed(1)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(x[rank::size]), x[rank::size].sum(1, keepdim=True).sin()).backward()
        optimizer.step()


def compare_training(device):
    """DDP and FSDP2 must reach the weights that one process does."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    rank, size, alone = dist.get_rank(), dist.get_world_size(), network().to(device)
    replicated, sharded = copy.deepcopy(alone), copy.deepcopy(alone)
    train(alone, device)

    train(torch.nn.parallel.DistributedDataParallel(replicated, bucket_cap_mb=0.001, find_unused_parameters=True), device, rank, size)
    torch.testing.assert_close(list(replicated.parameters()), list(alone.parameters()))

    mesh = init_device_mesh(device, (2, size // 2), mesh_dim_names=("replicas", "shards")) if size == 4 else init_device_mesh(device, (size,))
    for module in sharded[0], sharded[2], sharded:
        fully_shard(module, mesh=mesh)
    train(sharded, device, rank, size)
    torch.testing.assert_close([weights.full_tensor() for weights in sharded.parameters()], list(alone.parameters()))


def check_messages_to_self(device):
    sent, received, rank = torch.arange(6, device=device).view(2, 3), torch.zeros(2, 3, dtype=torch.int64, device=device), dist.get_rank()
    for work in dist.batch_isend_irecv([dist.P2POp(dist.irecv, received, rank), dist.P2POp(dist.isend, sent, rank)]):
        work.wait()
    assert torch.equal(sent, received)


def check_callbacks(device):
    """Callbacks make and await calls in the program's order, although the futures of only some ranks are complete when they are added."""
    size, store = dist.get_world_size(), dist.distributed_c10d._get_default_store()
    dist.all_reduce(torch.ones(1, device=device))  # This connects, which waits for all ranks.
    ways = {"own": lambda f: f, "chained": lambda f: f.then(lambda f: f.value()), "all": lambda f: torch.futures.collect_all([f])}
    for name, derive in ways.items():
        first, second = torch.ones(2, device=device), torch.full((2,), 100.0, device=device)
        if dist.get_rank() > 0:
            store.get(name)
        future = derive(dist.all_reduce(first, async_op=True).get_future())
        later = dist.all_reduce(second, async_op=True).get_future()
        if dist.get_rank() > 0:
            future.wait()
        again = future.then(lambda _, first=first: dist.all_reduce(first))
        future.add_done_callback(lambda _, later=later: dist.all_reduce(later.wait()[0]))
        ratio = future.then(lambda _, later=later, first=first: later.wait()[0] / first)
        store.set(name, "added")
        torch.futures.wait_all([again, ratio])
        assert (first[0].item(), second[0].item(), ratio.wait()[0].item()) == (size**2, 100 * size**2, 100), name


def check_waiting_for_callbacks(device):
    """As with Gloo, a call has ended only once its future is complete and its callbacks have run, even behind a later call."""
    size, store = dist.get_world_size(), dist.distributed_c10d._get_default_store()
    for name, derive in {"its own": lambda f: f, "collected": lambda f: torch.futures.collect_all([f])}.items():
        if dist.get_rank() > 0:
            store.get(name)
        work = dist.all_reduce(total := torch.ones(1, device=device), async_op=True)
        dist.all_reduce(torch.ones(1 << 22, device=device), async_op=True)
        derive(work.get_future()).then(lambda _, total=total: total.div_(size).item())
        store.set(name, "added")
        work.wait()
        assert total == 1, name
    for _ in range(50):
        work = dist.all_reduce(torch.ones(1, device=device), async_op=True)
        future = work.get_future()
        work.wait()
        assert future.value()[0] == size


def check_order_of_callbacks(device):
    """A callback that is added to a complete future follows one that still waits for its turn."""
    store, order = dist.distributed_c10d._get_default_store(), []
    if dist.get_rank() > 0:
        store.get("first added")
    future = dist.all_reduce(torch.ones(1, device=device), async_op=True).get_future()
    dist.all_reduce(torch.ones(1 << 22, device=device), async_op=True)
    future.add_done_callback(lambda _: order.append(1))
    store.set("first added", "yes")
    future.wait()
    future.add_done_callback(lambda _: order.append(2))
    assert order == [1, 2]


def check_waiting_by_tensor(device):
    """A compiled graph waits for a call that was started outside it by naming its tensor."""
    from torch.distributed._functional_collectives import allow_inflight_collective_as_graph_input_ctx, wait_tensor

    store = dist.distributed_c10d._get_default_store()
    with allow_inflight_collective_as_graph_input_ctx():
        work = dist.all_reduce(total := torch.ones(1 << 22, device=device), async_op=True)
        wait_tensor(total)
        assert work.is_completed()
        first = dist.all_reduce(total[:1], async_op=True)
        if dist.get_rank() > 0:
            store.get("first awaited")
        second = dist.all_reduce(total[1:], async_op=True)
        first.wait()  # It must not wait for the other call on the same memory.
        store.set("first awaited", "yes")
        second.wait()
    assert torch._C._distributed_c10d._get_work_registry_size() == 0


def check_uneven_inputs(device):
    """DDP's C++ code keeps a call from its forward pass, to learn in the backward pass how many ranks are left."""
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, device=device))
    with model.join(divide_by_initial_world_size=False):
        for _ in range(2 + dist.get_rank()):
            model.zero_grad()
            model(torch.ones(1, device=device)).backward()
            torch.testing.assert_close(model.module.bias.grad.item(), 1.0)


def check_stream_order():
    """A call must follow slow work on the caller's stream, whichever that is."""
    for stream in torch.cuda.default_stream(), torch.cuda.Stream():
        for asynchronous in False, True:
            with torch.cuda.stream(stream):
                tensor = torch.zeros(1 << 20, device="cuda")
                torch.cuda._sleep(100_000_000)
                tensor += 1
                if work := dist.all_reduce(tensor, async_op=asynchronous):
                    work.wait()
                assert (tensor == dist.get_world_size()).all()

            with torch.cuda.stream(stream), muster.join() as comm:
                torch.cuda._sleep(100_000_000)
                tensor.fill_(2)
                comm.allreduce(tensor)
                assert (tensor == 2 * comm.size).all()


if __name__ == "__main__":
    device = sys.argv[1]
    if device == "cuda":
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
    dist.init_process_group("muster")
    compare_operations(0, device, share=0.25)
    compare_training(device)
    check_messages_to_self(device)
    check_callbacks(device)
    check_waiting_for_callbacks(device)
    check_order_of_callbacks(device)
    check_waiting_by_tensor(device)
    check_uneven_inputs(device)
    if device == "cuda":
        check_stream_order()
    print("checked on", device)
    dist.destroy_process_group()
