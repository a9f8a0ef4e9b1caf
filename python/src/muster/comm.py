"""The collectives on arrays. Package collective does the work, and docs/collectives.md says more of each operation."""

import array as arrays
import contextlib
import os
from collections.abc import Iterator, Sequence
from types import TracebackType
from typing import Literal, TypeAlias

from muster import _exit
from muster import _library as c
from muster._arrays import TYPES, Array, Memory, find
from muster._store import Store, StoreFunctions
from muster.errors import Error

Reduction: TypeAlias = Literal["sum", "prod", "min", "max", "avg"]

_REDUCTIONS = {"sum": c.SUM, "prod": c.PROD, "min": c.MIN, "max": c.MAX, "avg": c.AVG}
_NO_MEMORY = Memory(0, 0, 1, "uint8", c.HOST, True, None)
BARRIER_CALL = c.CALL.pack(c.BARRIER, *[0] * 10)

# The communicators that this process has yet to close. A fork's child leaves them to its parent.
_open: list["Comm"] = []
os.register_at_fork(after_in_child=_open.clear)
_exit.owners.append(lambda: [comm.close for comm in reversed(_open)])


def join(*, timeout: float | None = None) -> "Comm":
    """Returns this rank's communicator with all the ranks that `muster run` has started, once they have all called join.

    `timeout` is the seconds that this call, and each later one, may take.
    """
    handle = c.Handle()
    c.check(c.load().muster_join(c.seconds(timeout), handle))
    return Comm(handle, timeout, None)


def meet(store: Store, rank: int, size: int, *, device: str | None = None, timeout: float | None = None) -> "Comm":
    """Is `join` for ranks that any launcher may have started. They meet through a key-value store.

    `device` is the rank's GPU, as "cuda:N" or a UUID.
    """
    return meet_through(StoreFunctions(store), rank, size, device, timeout)


def meet_through(store: StoreFunctions, rank: int, size: int, device: str | None, timeout: float | None) -> "Comm":
    handle = c.Handle()
    meeting = c.Meeting(store.set, store.get, None, device.encode() if device else None, _int32(rank), _int32(size))
    try:
        c.check(c.load().muster_meet(meeting, c.seconds(timeout), handle))
    except Error as error:
        if isinstance(store.failure, Error):
            raise store.failure from None
        raise error from store.failure
    return Comm(handle, timeout, store)


def _int32(number: int) -> int:
    if not -(2**31) <= number < 2**31:  # ctypes would drop the upper bits.
        raise ValueError(f"{number} does not fit in 32 bits")
    return number


class Comm:
    """One rank's end of a communicator. Every rank makes the same calls in the same order, one at a time.

    An array is anything with the buffer protocol or DLPack that is contiguous. A call returns when its result is ready, on a GPU too.
    """

    def __init__(self, handle: c.Handle, timeout: float | None, store: StoreFunctions | None) -> None:
        self.rank: int = handle.rank
        self.size: int = handle.size
        self.timeout = timeout  # the seconds that each call may take
        self.stream = 0  # the CUDA stream on which calls on GPU arrays run
        self._handle: int = handle.handle
        self._store = store
        self._run = c.load().muster_run
        self._group: list[tuple[bytes, object]] | None = None  # each call, and what keeps its memory
        self._failed = False
        _open.append(self)
        _exit.watch(os.getpid())

    def barrier(self) -> None:
        """Returns once every rank has called it."""
        self._submit(BARRIER_CALL, None)

    def allreduce(self, array: Array, op: Reduction = "sum", *, out: "Array | None" = None) -> None:
        """Leaves the reduction of every rank's array in `out`, or else in the array."""
        self._call(c.ALLREDUCE, array if out is None else out, array, op)

    def reduce(self, array: Array, op: Reduction = "sum", *, root: int = 0, out: "Array | None" = None) -> None:
        """Is like allreduce, but only the root gets the result."""
        self._call(c.REDUCE, None if root != self.rank else array if out is None else out, array, op, root)

    def reducescatter(self, out: Array, array: Array, op: Reduction = "sum") -> None:
        """Reduces every rank's array, which has a block for each rank, and leaves this rank's block of the result in `out`."""
        self._call(c.REDUCESCATTER, out, array, op)

    def broadcast(self, array: Array, root: int = 0) -> None:
        """Copies the root's array to every other rank's."""
        self._call(c.BROADCAST, array, None, peer=root, writes=root != self.rank)

    def allgather(self, out: Array, array: Array, *, counts: Sequence[int] | None = None) -> None:
        """Fills `out` with every rank's array. If those differ in size, `counts` has the elements of each."""
        self._call(c.ALLGATHER, out, array, dst_counts=counts)

    def gather(self, out: "Array | None", array: Array, root: int = 0, *, counts: Sequence[int] | None = None) -> None:
        """Is like allgather, but only the root needs an `out`."""
        self._call(c.GATHER, out if root == self.rank else None, array, peer=root, dst_counts=counts)

    def scatter(self, out: Array, array: "Array | None", root: int = 0, *, counts: Sequence[int] | None = None) -> None:
        """Gives each rank its block of the root's array. If those differ in size, `counts` has the elements of each."""
        self._call(c.SCATTER, out, array if root == self.rank else None, peer=root, src_counts=counts)

    def alltoall(self, out: Array, array: Array, *, out_counts: Sequence[int] | None = None, counts: Sequence[int] | None = None) -> None:
        """Sends each block of the array to its rank, and fills each block of `out` from its rank. Give both counts or neither."""
        self._call(c.ALLTOALL, out, array, dst_counts=out_counts, src_counts=counts)

    def send(self, array: Array, peer: int) -> None:
        """Sends the array to a peer. It may wait until that calls recv, so ranks that send to each other do so in a group."""
        self._call(c.SEND, None, array, peer=peer)

    def recv(self, array: Array, peer: int) -> None:
        """Fills the array with the next one that a peer sends."""
        self._call(c.RECV, array, None, peer=peer)

    @contextlib.contextmanager
    def group(self) -> Iterator[None]:
        """Collects the calls of a `with` block, and makes them together at its end, so that their order cannot deadlock."""
        if self._group is not None:
            yield
            return
        calls: list[tuple[bytes, object]] = []
        self._group = calls
        try:
            yield
        finally:
            self._group = None
        self.run_packed(b"".join(call for call, _ in calls), self.stream, self.timeout)

    def split(self, color: int | None, key: int = 0) -> "Comm | None":
        """Gives the ranks of each color a communicator, in which they are ordered by key. A rank whose color is None gets none."""
        if color is not None and color < 0:
            raise ValueError(f"the color is {color}; give one from 0 up, or None to be in no communicator")
        handle = c.Handle()
        self._check(c.load().muster_split(self._handle, -1 if color is None else _int32(color), _int32(key), c.seconds(self.timeout), handle))
        return Comm(handle, self.timeout, self._store) if handle.handle else None

    def pair(self, name: str, peer: int, rank: int, device: str | None = None) -> "Comm":
        """Gives this rank and a peer a communicator of their own, in which this one is `rank`. Both give one name, and only once.

        It may be used during another thread's call. `device` is as for `meet`.
        """
        handle, gpu = c.Handle(), device.encode() if device else None
        c.check(c.load().muster_pair(self._handle, name.encode(), _int32(peer), _int32(rank), gpu, c.seconds(self.timeout), handle))
        return Comm(handle, self.timeout, None)

    def shrink(self) -> "Comm":
        """After a PeerError in a job of `muster run --recover`, closes this communicator and returns one of the survivors."""
        handle = c.Handle()
        self._check(c.load().muster_shrink(self._handle, c.seconds(self.timeout), handle))
        self.close()
        return Comm(handle, self.timeout, self._store)

    def reach(self, rank: int) -> None:
        """Raises if a rank has left, or the communicator is broken. It does not wait, and may be used during another thread's call."""
        c.check(c.load().muster_reach(self._handle, _int32(rank)))

    def close(self) -> None:
        """Frees the communicator. It raises if that was broken, unless a call has raised already."""
        try:
            _open.remove(self)
        except ValueError:
            return
        try:
            c.check(c.load().muster_close(self._handle))
        except Error:
            if not self._failed:
                raise

    def __enter__(self) -> "Comm":
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._failed = self._failed or error is not None
        self.close()

    def run_packed(self, calls: bytes, stream: int, timeout: float | None) -> None:
        """Makes calls that are given as muster.h describes them."""
        self._check(self._run(self._handle, calls, len(calls) // c.CALL.size, stream, c.seconds(timeout)))

    def _check(self, result: int | None) -> None:
        try:
            c.check(result)
        except BaseException:
            try:
                self.reach(self.rank)
            except Error:  # and so the cause was no wrong argument
                self._failed = True
            raise

    def _submit(self, call: bytes, memory: object) -> None:
        if self._group is None:
            self.run_packed(call, self.stream, self.timeout)
        else:
            self._group.append((call, memory))

    def _call(
        self,
        operation: int,
        out: "Array | None",
        array: "Array | None",
        op: Reduction | None = None,
        peer: int = 0,
        dst_counts: Sequence[int] | None = None,
        src_counts: Sequence[int] | None = None,
        writes: bool = True,
    ) -> None:
        if out is None and array is None:
            raise TypeError("the array is None")
        dst = _NO_MEMORY if out is None else find(out, self.stream)
        src = _NO_MEMORY if array is None else dst if array is out else find(array, self.stream)
        known = src if out is None else dst
        if writes and not dst.writable:
            raise ValueError("the array for the result is read-only")
        if array is not None and src.kind != known.kind:
            raise TypeError(f"the source holds {src.kind} and the destination {dst.kind}")
        if array is not None and src.place != known.place:
            raise ValueError("the source and the destination are on different devices")
        element, per_item, reduction = _elements(known, op)
        dst_blocks, src_blocks = self._blocks(dst_counts, per_item), self._blocks(src_counts, per_item)
        call = c.CALL.pack(
            operation, element, reduction, _int32(peer), known.place, dst.address, dst.items * per_item, src.address, src.items * per_item,
            dst_blocks.buffer_info()[0] if dst_blocks else 0, src_blocks.buffer_info()[0] if src_blocks else 0,
        )  # fmt: skip
        self._submit(call, (dst, src, dst_blocks, src_blocks))

    def _blocks(self, counts: Sequence[int] | None, per_item: int) -> "arrays.array[int] | None":
        if counts is None:
            return None
        if len(counts) != self.size:
            raise ValueError(f"there are {len(counts)} counts for {self.size} ranks")
        return arrays.array("q", [count * per_item for count in counts])


def _elements(memory: Memory, op: Reduction | None) -> tuple[int, int, int]:
    """Returns the library's type for an array's items, how many elements of that type make an item, and the library's reduction."""
    if op is None:
        return (TYPES[memory.kind], 1, 0) if memory.kind in TYPES else (c.UINT8, memory.item_bytes, 0)
    if op not in _REDUCTIONS:
        raise ValueError(f"{op!r} is no reduction; use one of {', '.join(_REDUCTIONS)}")
    if memory.kind in TYPES:
        return TYPES[memory.kind], 1, _REDUCTIONS[op]
    if memory.kind in ("complex32", "complex64", "complex128") and op in ("sum", "avg"):
        return TYPES[f"float{4 * memory.item_bytes}"], 2, _REDUCTIONS[op]
    raise TypeError(f"cannot take the {op} of {memory.kind}; the types that reduce are {', '.join(TYPES)}")
