"""The process group that torch.distributed calls."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import NoReturn

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import _distributed_c10d as c10d

from muster import _exit
from muster import _library as c
from muster._store import StoreFunctions
from muster.comm import BARRIER_CALL, Comm, meet_through
from muster.errors import Error, Timeout
from muster.torch import operations
from muster.torch.channel import Channel, GpuChannel, Job, renumber
from muster.torch.compiler import hide_from_compiler
from muster.torch.ddp import keep_forward_calls
from muster.torch.lane import Lane, Work

NAME = "muster"

_AllreduceOptions = c10d.AllreduceOptions | c10d.AllreduceCoalescedOptions

# The groups that this process has yet to destroy. A fork's child leaves them to its parent.
_groups: dict["ProcessGroup", None] = {}  # a set that keeps its order
os.register_at_fork(after_in_child=_groups.clear)
_exit.owners.append(lambda: [group.abort for group in reversed(_groups)])


@functools.cache
def _gpu_lane(gpu: torch.device) -> Lane:
    """All groups share it, because NCCL can deadlock unless every rank launches the collectives of its GPU in the same order."""
    return Lane(gpu)


# mypy is told to ignore that methods differ from their base's, which have further short forms.
# mypy: disable-error-code="override, assignment"


@hide_from_compiler
class ProcessGroup(dist.ProcessGroup):
    """A group has a channel for the collectives on the host, and makes others when it first needs them.

    One is for the collectives on its GPU. And there is one for each peer, direction and device of its messages, since PyTorch lets those
    overtake each other and the collectives, while a communicator takes one call at a time.
    """

    supports_splitting = supports_coalescing = False

    def __init__(self, options: c10d._DistributedBackendOptions, _backend_options: object = None) -> None:
        super().__init__(options.group_rank, options.group_size)  # type: ignore[call-arg, arg-type]
        self._store, self._rank, self._size = options.store, options.group_rank, options.group_size
        self._ranks = options.global_ranks_in_group or list(range(self._size))
        self._timeout = options.timeout.total_seconds() or None
        self._name, self._description = str(options.group_id), ""
        self._comm = meet_through(StoreFunctions(c10d.PrefixStore("host", self._store)), self._rank, self._size, None, self._timeout)
        self._host = Channel(lambda: self._comm, self._ranks, Lane(), self._give_up)
        self._host.comm = self._comm
        self._gpu: GpuChannel | None = None
        self._pairs: dict[tuple[int, int, str, int], Channel] = {}  # by sender, receiver, device and this rank's role
        self._own_store = c10d.HashStore()  # where this rank meets itself, for the messages that it sends there
        self._adding = threading.Lock()
        _groups[self] = None
        keep_forward_calls()

    # Collectives. Where a method has two names, PyTorch's releases differ. A job may run later, so it has copies of the program's lists.

    def allreduce(self, tensors: list[Tensor] | Tensor, opts: "_AllreduceOptions | operations.Op" = dist.ReduceOp.SUM) -> Work:
        tensors = [tensors] if isinstance(tensors, Tensor) else list(tensors)
        if not isinstance(opts, _AllreduceOptions):
            short_form, opts = opts, c10d.AllreduceOptions()
            opts.reduceOp = short_form
        op = opts.reduceOp

        def job(comm: Comm) -> None:
            for tensor in tensors:
                operations.reduce(comm, c.ALLREDUCE, tensor, tensor, op)

        return self._submit(job, tensors, opts.asyncOp)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: list[Tensor], opts: c10d.ReduceOptions) -> Work:
        (tensor,), op, root = tensors, opts.reduceOp, opts.rootRank
        out = tensor if root == self._rank else None
        return self._submit(lambda comm: operations.reduce(comm, c.REDUCE, out, tensor, op, root), tensors, opts.asyncOp)

    def broadcast(self, tensors: list[Tensor] | Tensor, opts: c10d.BroadcastOptions | int = 0) -> Work:
        (tensor,) = [tensors] if isinstance(tensors, Tensor) else tensors
        root, asynchronous = (opts, True) if isinstance(opts, int) else (opts.rootRank, opts.asyncOp)

        def job(comm: Comm) -> None:
            # The root's tensor is only read, and may be one that cannot be written, such as the result of expand.
            operations.call(comm, c.BROADCAST, tensor.detach().contiguous() if root == comm.rank else tensor, None, root)

        return self._submit(job, [tensor], asynchronous)

    def allgather(self, outs: list[list[Tensor]], tensors: list[Tensor], opts: c10d.AllgatherOptions | None = None) -> Work:
        (parts,), (tensor,) = map(list, outs), tensors
        return self._submit(lambda comm: operations.allgather_list(comm, parts, tensor), parts, not opts or opts.asyncOp)

    def allgather_coalesced(self, outs: list[list[Tensor]], tensors: list[Tensor], opts: c10d.AllgatherOptions | None = None) -> Work:
        outs, tensors = [list(of_rank) for of_rank in outs], list(tensors)

        def job(comm: Comm) -> None:
            for i, tensor in enumerate(tensors):
                operations.allgather_list(comm, [of_rank[i] for of_rank in outs], tensor)

        return self._submit(job, [part for of_rank in outs for part in of_rank], not opts or opts.asyncOp)

    def all_gather_single_coalesced(self, outs: list[Tensor], tensors: list[Tensor], opts: c10d.AllgatherOptions | None = None) -> Work:
        pairs = list(zip(outs, tensors, strict=True))

        def job(comm: Comm) -> None:
            for out, tensor in pairs:
                operations.call(comm, c.ALLGATHER, out, tensor)

        return self._submit(job, outs, not opts or opts.asyncOp)

    allgather_into_tensor_coalesced = all_gather_single_coalesced

    def all_gather_single(self, out: Tensor, tensor: Tensor, opts: c10d.AllgatherOptions | None = None) -> Work:
        return self.all_gather_single_coalesced([out], [tensor], opts)

    _allgather_base = all_gather_single

    def gather(self, outs: list[list[Tensor]], tensors: list[Tensor], opts: c10d.GatherOptions) -> Work:
        parts, (tensor,), root = list(outs[0]) if outs else [], tensors, opts.rootRank
        return self._channel(tensors).submit(lambda comm: operations.gather_list(comm, parts, tensor, root), parts, opts.asyncOp)

    def gather_single(self, out: Tensor, tensor: Tensor, opts: c10d.GatherOptions) -> Work:
        root = opts.rootRank
        results = [out] if root == self._rank else []
        job: Job = lambda comm: operations.call(comm, c.GATHER, out if results else None, tensor, root)
        return self._channel([tensor]).submit(job, results, opts.asyncOp)

    def scatter(self, outs: list[Tensor], tensors: list[list[Tensor]], opts: c10d.ScatterOptions) -> Work:
        (out,), parts, root = outs, list(tensors[0]) if tensors else [], opts.rootRank
        return self._submit(lambda comm: operations.scatter_list(comm, out, parts, root), outs, opts.asyncOp)

    def reduce_scatter(self, outs: list[Tensor], tensors: list[list[Tensor]], opts: c10d.ReduceScatterOptions | None = None) -> Work:
        opts = opts or c10d.ReduceScatterOptions()
        (out,), (parts,), op = outs, map(list, tensors), opts.reduceOp
        return self._submit(lambda comm: operations.reducescatter_list(comm, out, parts, op), outs, opts.asyncOp)

    def reduce_scatter_single_coalesced(self, outs: list[Tensor], tensors: list[Tensor], opts: c10d.ReduceScatterOptions | None = None) -> Work:
        opts = opts or c10d.ReduceScatterOptions()
        pairs, op = list(zip(outs, tensors, strict=True)), opts.reduceOp

        def job(comm: Comm) -> None:
            for out, tensor in pairs:
                operations.reduce(comm, c.REDUCESCATTER, out, tensor, op)

        return self._submit(job, outs, opts.asyncOp)

    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced

    def reduce_scatter_single(self, out: Tensor, tensor: Tensor, opts: c10d.ReduceScatterOptions | None = None) -> Work:
        return self.reduce_scatter_single_coalesced([out], [tensor], opts)

    _reduce_scatter_base = reduce_scatter_single

    def alltoall(self, outs: list[Tensor], tensors: list[Tensor], opts: c10d.AllToAllOptions | None = None) -> Work:
        outs, tensors = list(outs), list(tensors)
        return self._submit(lambda comm: operations.alltoall_list(comm, outs, tensors), outs, not opts or opts.asyncOp)

    def all_to_all_single(self, out: Tensor, tensor: Tensor, out_rows: list[int], rows: list[int], opts: c10d.AllToAllOptions | None = None) -> Work:
        out_rows, rows = list(out_rows), list(rows)
        return self._submit(lambda comm: operations.alltoall(comm, out, tensor, out_rows, rows), [out], not opts or opts.asyncOp)

    alltoall_base = all_to_all_single

    def barrier(self, opts: c10d.BarrierOptions | None = None) -> Work:
        """Like NCCL's, it first waits for the group's collectives on the GPU, and for the current stream."""
        opts = opts or c10d.BarrierOptions()
        timeout = opts.timeout.total_seconds() if opts.timeout > timedelta(0) else self._timeout
        self._check_open()
        if self._gpu:
            self._gpu.lane.run(torch.cuda.current_stream(self._gpu.gpu).synchronize, self._give_up)
        return self._host.submit(lambda comm: comm.run_packed(BARRIER_CALL, 0, timeout), [], opts.asyncOp)

    # Messages. Neither NCCL nor CUDA IPC joins two ranks of one process on one GPU, so what a rank sends to itself goes through the host.

    def send(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        (tensor,) = tensors
        job: Job = lambda comm: operations.send(comm, tensor.cpu() if peer == self._rank else tensor, tag)
        return self._pair(peer, operations.SENDER, tensor).submit(job, tensors, True)

    def recv(self, tensors: list[Tensor], peer: int, tag: int = 0) -> Work:
        (tensor,), receive = tensors, operations.recv_through_host if peer == self._rank else operations.recv
        return self._pair(peer, operations.RECEIVER, tensor).submit(lambda comm: receive(comm, tensor, tag), tensors, True)

    def recv_anysource(self, tensors: list[Tensor], tag: int = 0) -> NoReturn:
        raise Error("the backend muster cannot receive from any rank; give recv a src")

    # Channels.

    def _submit(self, job: Job, results: Sequence[Tensor], asynchronous: bool) -> Work:
        return self._channel(results).submit(job, results, asynchronous)

    def _check_open(self) -> None:
        if self not in _groups:
            raise Error("the process group has been destroyed, has given up a call, or belongs to the process that this one was forked from")

    def _channel(self, tensors: Sequence[Tensor]) -> Channel:
        self._check_open()
        for tensor in tensors:
            if not tensor.is_cpu:
                return self._gpu_channel(_gpu_of(tensors))
        return self._host

    def _gpu_channel(self, gpu: torch.device) -> GpuChannel:
        with self._adding:
            if self._gpu is None:
                # A rank whose tensor is on the host would never come to the meeting. This call differs from its own, so both are told.
                self._host.submit(Comm.barrier, [], False)
                meet = functools.partial(self._meet, c10d.PrefixStore("gpu", self._store), self._rank, self._size, str(gpu))
                self._gpu = GpuChannel(functools.partial(self._connect, meet), self._ranks, _gpu_lane(gpu), self._give_up, gpu)
        if gpu != self._gpu.gpu:
            raise ValueError(f"the tensor is on {gpu}, but this rank has used {self._gpu.gpu} in the group; a rank has one GPU")
        return self._gpu

    def _pair(self, peer: int, role: int, tensor: Tensor) -> Channel:
        self._check_open()
        if not 0 <= peer < self._size:
            raise ValueError(f"the peer is {peer}, but the group's ranks are 0 to {self._size - 1}")
        gpu = None if tensor.is_cpu else _gpu_of([tensor])
        ends = (self._rank, peer) if role == operations.SENDER else (peer, self._rank)
        key = (*ends, str(tensor.device), role)
        with self._adding:
            if key not in self._pairs:
                name = f"{ends} on {tensor.device.type}"
                if peer == self._rank:
                    meet = functools.partial(self._meet, c10d.PrefixStore(name, self._own_store), role, 2, None)
                else:  # The store is no help: it may have ended with rank 0, or be in a wait of the program's.
                    meet = functools.partial(self._meet_peer, name, peer, role, str(gpu) if gpu else None)
                parts = functools.partial(self._connect, meet), [self._ranks[end] for end in ends], Lane(gpu), self._give_up
                self._pairs[key] = GpuChannel(*parts, gpu) if gpu else Channel(*parts)
            return self._pairs[key]

    def _senders(self) -> list[Channel]:
        return [channel for (*_, role), channel in self._pairs.items() if role == operations.SENDER]

    def _connect(self, meet: Callable[[], Comm]) -> Comm:
        """Makes a further communicator. Until that exists, errors number the ranks as the group does."""
        try:
            return meet()
        except Error as error:
            raise renumber(error, self._ranks) from error.__cause__

    def _meet_peer(self, name: str, peer: int, role: int, device: str | None) -> Comm:
        try:
            return self._comm.pair(name, peer, role, device)
        except Timeout as error:
            raise Timeout(f"{error}; rank {peer} may never have made the matching {'recv' if role == operations.SENDER else 'send'}") from None

    def _meet(self, store: c10d.Store, rank: int, size: int, device: str | None) -> Comm:
        """It gives up if the group breaks."""
        return meet_through(StoreFunctions(store, lambda: self._comm.reach(self._rank)), rank, size, device, self._timeout)

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout.total_seconds() or None
        for channel in [self._host, self._gpu, *self._pairs.values()]:
            if channel and channel.comm:
                channel.comm.timeout = self._timeout

    def shutdown(self) -> None:
        """Waits for the collectives and sends that were started, and closes the group."""
        if self in _groups:
            for channel in filter(None, [self._host, self._gpu, *self._senders()]):
                channel.lane.drain()
        self.abort()

    def abort(self) -> None:
        """Closes the group. Calls that have not ended fail."""
        if self not in _groups:
            return
        del _groups[self]
        senders = set(self._senders())
        # Closing NCCL waits for its other ranks, so all ranks keep one order. The stack starts with the last, and goes on after an exception.
        with contextlib.ExitStack() as closing:
            for channel in filter(None, [*(self._pairs[key] for key in sorted(self._pairs)), self._gpu, self._host]):
                closing.callback(channel.lane.drain if channel is self._gpu else channel.lane.stop)
                closing.callback(channel.close, sending=channel in senders)

    def _give_up(self) -> None:
        with contextlib.suppress(Error):  # The signal handler's exception is the one to report.
            self.abort()

    # What PyTorch asks of a group's backend, which here is the group itself.

    def get_group_store(self) -> c10d.Store:
        return self._store

    def _get_backend(self, device: torch.device) -> "ProcessGroup":
        return self

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device("cpu"), torch.device("cuda")] if torch.cuda.is_available() else [torch.device("cpu")]

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description


def _gpu_of(tensors: Sequence[Tensor]) -> torch.device:
    devices = {tensor.device for tensor in tensors}
    if len(devices) > 1 or not tensors[0].is_cuda:
        raise TypeError(f"the backend muster takes tensors that are all on the host or on one CUDA GPU, and these are on {sorted(map(str, devices))}")
    return tensors[0].device
