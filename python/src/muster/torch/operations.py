"""PyTorch's operations in terms of the library's. Each returns when its result is ready, or on a GPU is on the current stream."""

import array
import functools
from collections.abc import Sequence
from typing import TypeAlias

import torch
from torch import Tensor
from torch.distributed import ReduceOp

from muster import _library as c
from muster._arrays import is_wrapper
from muster.comm import Comm
from muster.errors import MismatchError

Op: TypeAlias = "ReduceOp | ReduceOp.RedOpType"  # PyTorch's options hold the former

_TYPES = {
    torch.int8: c.INT8, torch.uint8: c.UINT8, torch.int32: c.INT32, torch.uint32: c.UINT32, torch.int64: c.INT64, torch.uint64: c.UINT64,
    torch.float16: c.FLOAT16, torch.bfloat16: c.BFLOAT16, torch.float32: c.FLOAT32, torch.float64: c.FLOAT64,
    torch.float8_e4m3fn: c.FLOAT8_E4M3, torch.float8_e5m2: c.FLOAT8_E5M2,
}  # fmt: skip
_REDUCTIONS = {ReduceOp.SUM: c.SUM, ReduceOp.PRODUCT: c.PROD, ReduceOp.MIN: c.MIN, ReduceOp.MAX: c.MAX, ReduceOp.AVG: c.AVG}
_OF_BOOLEANS = {ReduceOp.SUM: c.MAX, ReduceOp.MAX: c.MAX, ReduceOp.PRODUCT: c.MIN, ReduceOp.MIN: c.MIN}
_BITWISE = {ReduceOp.BAND: torch.bitwise_and, ReduceOp.BOR: torch.bitwise_or, ReduceOp.BXOR: torch.bitwise_xor}


def _dense(tensor: Tensor) -> Tensor:
    """Returns the tensor if its memory holds its elements in order, and otherwise a copy whose memory does."""
    if tensor.layout is not torch.strided:
        raise TypeError(f"the backend muster takes only dense tensors, and this one is {tensor.layout}")
    if tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg() and not is_wrapper(tensor):
        return tensor
    copy = tensor.detach().clone(memory_format=torch.contiguous_format)  # That of a functional collective's result is a plain tensor.
    if is_wrapper(copy):
        raise TypeError(f"the backend muster takes only tensors that hold their own elements, and this one is a {type(tensor).__name__}")
    return copy


def _fill(tensor: Tensor, values: Tensor) -> None:
    with torch.inference_mode():  # the one mode in which any tensor may be written, on any thread
        tensor.data.copy_(values.view(tensor.shape))  # Autograd is not told, just as it is not of a result that is written in place.


def _gets_in_the_way(comm: Comm, operation: int, dst: Tensor, src: Tensor) -> bool:
    """Whether the buffers overlap, and the narrow one is not this rank's own block of the wide one."""
    if dst.data_ptr() >= src.data_ptr() + src.nbytes or src.data_ptr() >= dst.data_ptr() + dst.nbytes:
        return False
    narrow, wide = (dst, src) if dst.nbytes < src.nbytes else (src, dst)
    return operation == c.ALLTOALL or narrow.data_ptr() != wide.data_ptr() + comm.rank * narrow.nbytes


def call(
    comm: Comm,
    operation: int,
    out: Tensor | None,
    tensor: Tensor | None,
    peer: int = 0,
    reduction: int = 0,
    out_counts: Sequence[int] = (),
    counts: Sequence[int] = (),
    before: bytes = b"",
) -> None:
    """Makes one call of the library, in a group with the packed calls `before`. Elements of a type that it lacks travel as bytes."""
    dst = None if out is None else _dense(out)
    src = dst if tensor is out else None if tensor is None else _dense(tensor)
    known = src if dst is None else dst
    assert known is not None
    if src is not None and src is not known and (src.dtype != known.dtype or src.device != known.device):
        raise TypeError(f"the input is {src.dtype} on {src.device}, but the output is {known.dtype} on {known.device}")
    if src is not None and dst is not None and (src is not dst or operation == c.ALLTOALL) and _gets_in_the_way(comm, operation, dst, src):
        src = src.detach().clone()
    element, per_item = (_TYPES[known.dtype], 1) if known.dtype in _TYPES else (c.UINT8, known.element_size())
    place, stream = (known.device.index + 1, torch.cuda.current_stream(known.device).cuda_stream) if known.is_cuda else (c.HOST, 0)
    dst_blocks = array.array("q", [count * per_item for count in out_counts]) if out_counts else None
    src_blocks = array.array("q", [count * per_item for count in counts]) if counts else None
    packed = c.CALL.pack(
        operation, element, reduction, peer, place,
        0 if dst is None else dst.data_ptr(), 0 if dst is None else dst.numel() * per_item,
        0 if src is None else src.data_ptr(), 0 if src is None else src.numel() * per_item,
        dst_blocks.buffer_info()[0] if dst_blocks else 0, src_blocks.buffer_info()[0] if src_blocks else 0,
    )  # fmt: skip
    comm.run_packed(before + packed, stream, comm.timeout)
    if out is not None and dst is not None and dst is not out:
        _fill(out, dst)


def reduce(comm: Comm, operation: int, out: Tensor | None, tensor: Tensor, op: Op, root: int = 0) -> None:
    """Makes an allreduce, a reduce or a reducescatter. Away from a reduce's root, `out` is None."""
    kind = op.op  # type: ignore[union-attr]
    reduction = _REDUCTIONS.get(kind)
    if reduction and tensor.dtype in _TYPES:
        call(comm, operation, out, tensor, root, reduction)
    else:
        _reduce_otherwise(comm, operation, out, _dense(tensor).detach().view(-1), op, root)


def _reduce_otherwise(comm: Comm, operation: int, out: Tensor | None, flat: Tensor, op: Op, root: int) -> None:
    """Makes a reduction that the library lacks out of one that it has."""
    kind, integers = op.op, not flat.is_floating_point() and not flat.is_complex()  # type: ignore[union-attr]
    blocks = comm.size if operation == c.REDUCESCATTER else 1
    if out is not None and (out.dtype != flat.dtype or out.numel() * blocks != flat.numel()):
        raise ValueError(f"an input of {flat.numel()} {flat.dtype} does not fit an output of {out.numel()} {out.dtype} among {comm.size} ranks")

    def reduced(values: Tensor, reduction: int) -> Tensor:
        result = values.new_zeros(values.numel() // blocks)
        call(comm, operation, result, values, root, reduction)
        return result

    if integers:
        _check_alike(comm, f"{flat.dtype} by {kind.name}")
    if kind in _BITWISE and integers:
        rows = flat.new_empty(comm.size, flat.numel() // blocks)
        call(comm, c.ALLTOALL if operation == c.REDUCESCATTER else c.ALLGATHER, rows, flat)
        result = functools.reduce(_BITWISE[kind], rows)
    elif kind == ReduceOp.PREMUL_SUM and flat.is_floating_point():
        result = reduced((flat * op.__getstate__()[1]).to(flat.dtype), c.SUM)  # type: ignore[index]
    elif flat.dtype == torch.bool and kind in _OF_BOOLEANS:
        result = reduced(flat.to(torch.uint8), _OF_BOOLEANS[kind])
    elif flat.dtype in (torch.int16, torch.uint16) and kind in _REDUCTIONS:
        result = reduced(flat.to(torch.int32), _REDUCTIONS[kind])
    elif flat.is_complex() and kind in (ReduceOp.SUM, ReduceOp.AVG):
        result = torch.view_as_complex(reduced(torch.view_as_real(flat).view(-1), _REDUCTIONS[kind]).view(-1, 2))
    else:
        raise TypeError(f"the backend muster cannot reduce {flat.dtype} by {kind.name}")
    if out is not None:
        _fill(out, result)


def _check_alike(comm: Comm, reduction: str) -> None:
    """The library sees only the reduction that stands in, which may be the same for two that differ."""
    width = 32
    comm.allgather(gathered := bytearray(width * comm.size), reduction.ljust(width).encode())
    first, *others = (gathered[at : at + width].decode().strip() for at in range(0, len(gathered), width))
    for rank, other in enumerate(others, 1):
        if other != first:
            raise MismatchError(f"ranks disagree: rank 0 reduces {first}, but rank {rank} reduces {other}")


def _sizes(comm: Comm, tensors: Sequence[Tensor], like: Tensor) -> list[int]:
    if len(tensors) != comm.size:
        raise ValueError(f"there are {len(tensors)} tensors for {comm.size} ranks")
    for tensor in tensors:
        if tensor.dtype != like.dtype or tensor.device != like.device:
            raise TypeError(f"one tensor is {like.dtype} on {like.device}, but another is {tensor.dtype} on {tensor.device}")
    return [tensor.numel() for tensor in tensors]


def _equal_sizes(comm: Comm, tensors: Sequence[Tensor], like: Tensor) -> list[int]:
    sizes = _sizes(comm, tensors, like)
    if set(sizes) != {like.numel()}:
        raise ValueError(f"each of the root's tensors must have {like.numel()} elements, but they have {sizes}")
    return sizes


def _joined(tensors: Sequence[Tensor]) -> Tensor:
    with torch.autocast(tensors[0].device.type, enabled=False):  # It would refuse or convert some types.
        return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def _fill_each(tensors: Sequence[Tensor], flat: Tensor, sizes: list[int]) -> None:
    for tensor, values in zip(tensors, torch.split(flat, sizes), strict=True):
        _fill(tensor, values)


def allgather_list(comm: Comm, outs: Sequence[Tensor], tensor: Tensor) -> None:
    sizes = _sizes(comm, outs, tensor)
    flat = tensor.new_empty(sum(sizes))
    call(comm, c.ALLGATHER, flat, tensor, out_counts=sizes if len(set(sizes)) > 1 else ())
    _fill_each(outs, flat, sizes)


def gather_list(comm: Comm, outs: Sequence[Tensor], tensor: Tensor, root: int) -> None:
    if comm.rank != root:
        call(comm, c.GATHER, None, tensor, root)
        return
    sizes = _equal_sizes(comm, outs, tensor)
    flat = tensor.new_empty(sum(sizes))
    call(comm, c.GATHER, flat, tensor, root)
    _fill_each(outs, flat, sizes)


def scatter_list(comm: Comm, out: Tensor, tensors: Sequence[Tensor], root: int) -> None:
    if comm.rank == root:
        _equal_sizes(comm, tensors, out)
    call(comm, c.SCATTER, out, _joined(tensors) if comm.rank == root else None, root)


def reducescatter_list(comm: Comm, out: Tensor, tensors: Sequence[Tensor], op: Op) -> None:
    if len(set(_sizes(comm, tensors, out))) == 1:
        reduce(comm, c.REDUCESCATTER, out, _joined(tensors), op)
        return
    for root, tensor in enumerate(tensors):
        reduce(comm, c.REDUCE, out if root == comm.rank else None, tensor, op, root)


def alltoall_list(comm: Comm, outs: Sequence[Tensor], tensors: Sequence[Tensor]) -> None:
    out_sizes, sizes = _sizes(comm, outs, tensors[0]), _sizes(comm, tensors, tensors[0])
    flat = tensors[0].new_empty(sum(out_sizes))
    call(comm, c.ALLTOALL, flat, _joined(tensors), out_counts=out_sizes, counts=sizes)
    _fill_each(outs, flat, out_sizes)


def alltoall(comm: Comm, out: Tensor, tensor: Tensor, out_rows: Sequence[int], rows: Sequence[int]) -> None:
    """It always gives counts, since one rank may list its rows where another leaves that out."""
    call(comm, c.ALLTOALL, out, tensor, out_counts=_counts(comm, out, out_rows), counts=_counts(comm, tensor, rows))


def _counts(comm: Comm, tensor: Tensor, rows: Sequence[int]) -> list[int]:
    rows = rows or [len(tensor) // comm.size] * comm.size
    if len(rows) != comm.size or sum(rows) != len(tensor):
        raise ValueError(f"cannot split {len(tensor)} rows among {comm.size} ranks as {list(rows)}")
    return [count * tensor.shape[1:].numel() for count in rows]


# A communicator for messages has two ranks, and carries them one way. Each follows its tag.
SENDER, RECEIVER = 0, 1


def send(comm: Comm, tensor: Tensor, tag: int) -> None:
    sent = array.array("q", [tag])
    call(comm, c.SEND, None, tensor, RECEIVER, before=c.CALL.pack(c.SEND, c.INT64, 0, RECEIVER, c.HOST, 0, 0, *sent.buffer_info(), 0, 0))


def recv_through_host(comm: Comm, tensor: Tensor, tag: int) -> None:
    recv(comm, staged := torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu"), tag)
    _fill(tensor, staged)


def recv(comm: Comm, tensor: Tensor, tag: int) -> None:
    sent = array.array("q", [0])
    call(comm, c.RECV, tensor, None, SENDER, before=c.CALL.pack(c.RECV, c.INT64, 0, SENDER, c.HOST, *sent.buffer_info(), 0, 0, 0, 0))
    if sent[0] != tag:
        raise MismatchError(f"the next message has tag {sent[0]}, but the receiver expected {tag}; messages between two ranks arrive in order")
