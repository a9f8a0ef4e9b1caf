"""A channel is a communicator of a process group, with the lane and the stream on which its calls run."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

import torch
from torch._C import _distributed_c10d as c10d

from muster.comm import Comm
from muster.errors import Error, MismatchError, PeerError, Timeout
from muster.torch.futures import Place, current_place
from muster.torch.lane import DONE, Lane, Work

Job = Callable[[Comm], None]

MAX_FAILED = 16  # Only the first is reported, but the program may yet wait for some.
END = Place(sys.maxsize, True)
OUT_OF_ORDER = (
    "a future's callback and a later part of the program have raced to make calls on this group, so the ranks may differ in their order; "
    "wait for the callback first, or give its calls a group of their own"
)


def renumber(error: Error, ranks: list[int]) -> Error:
    """Puts a communicator's error in terms of the default group, in which its ranks have the given numbers."""
    if ranks == list(range(len(ranks))):
        return error
    message = f"{error} (its ranks are {ranks} of the default group)"
    return PeerError(message, ranks[error.rank]) if isinstance(error, PeerError) else type(error)(message)


class Channel:
    """It connects at its first call. `ranks` are the numbers of its ranks in the default group, and `give_up` is as for a Work."""

    def __init__(self, connect: Callable[[], Comm], ranks: list[int], lane: Lane, give_up: Callable[[], None]) -> None:
        self.lane = lane
        self.comm: Comm | None = None
        self._connect, self._ranks, self._give_up = connect, ranks, give_up
        self._refusal: Error | None = None  # why it will never connect
        self._failed: list[Work] = []  # asynchronous calls
        self._latest = Place(-1, False)  # of the last call that has begun
        self._told_of_race = False  # A call outside any callback has been refused.

    def submit(self, job: Job, results: Sequence[torch.Tensor], asynchronous: bool) -> Work:
        if asynchronous:
            work = Work(results, self._give_up, self.lane)
            if c10d._allow_inflight_collective_as_graph_input():
                work.register()
            return self.lane.start(work, functools.partial(self._perform, job, current_place(), work))
        self.lane.run(functools.partial(self._perform, job, current_place()), self._give_up)
        if self._failed and (unheeded := self._take_unheeded()):
            raise unheeded
        return DONE

    def close(self, sending: bool) -> None:
        """Makes the calls that have not ended fail. The error is then theirs to report.

        A lost peer is no error here either: a program that has heard of it on another channel must be able to destroy its groups and go on.
        A channel that is for `sending` reports only messages that were never received. If its peer waits for one more, the error is the peer's.
        """
        self._refusal = Error("the process group has been destroyed")
        if self.comm is None:
            return
        busy, unheeded = self.lane.busy, self._take_unheeded()
        try:
            self.comm.close()
        except Error as error:
            reported = isinstance(error, MismatchError) if sending else not isinstance(error, PeerError)
            if reported and not busy:
                raise
        if unheeded:
            raise unheeded
        if self._latest == END and not self._told_of_race:
            raise Error(OUT_OF_ORDER)

    def _take_unheeded(self) -> Error | None:
        """Returns the error of a call whose result nobody has asked for. Otherwise the program would go on as if it had been made."""
        failed, self._failed = self._failed, []
        for error in [work.exception() for work in failed if not work.heeded]:
            if error and not isinstance(error, PeerError | Timeout):  # Those break the communicator, so later calls repeat them.
                return (type(error) if isinstance(error, Error) else Error)(f"an earlier asynchronous call failed: {error}")
        return None

    def _perform(self, job: Job, place: Place, work: Work | None = None) -> None:
        try:
            if place.number < self._latest.number and (place.in_callback or self._latest.in_callback):
                self._told_of_race |= not place.in_callback
                self._refuse_all()
            self._latest = place
            self._run(job)
        except Exception:
            if work:
                self._failed = [*[other for other in self._failed if not other.heeded][:MAX_FAILED], work]
            raise

    def _refuse_all(self) -> NoReturn:
        """The rank is now out of step with the others, so every later call must fail too. A callback's own exception may go unseen."""
        if self._latest != END:
            print("muster:", OUT_OF_ORDER, file=sys.stderr)
        self._latest = END
        raise Error(OUT_OF_ORDER)

    def _run(self, job: Job) -> None:
        comm = self.comm or self._open()
        try:
            job(comm)
        except Error as error:
            raise renumber(error, self._ranks) from None

    def _open(self) -> Comm:
        if self._refusal is None:
            try:
                self.comm = self._connect()
            except Error as error:
                self._refusal = error  # A later call must not take the place of this one.
        if self.comm is None or self._refusal:
            if self.comm:
                self.comm.close()
            raise self._refusal or AssertionError
        return self.comm


class GpuChannel(Channel):
    """Its calls follow the work that is on the caller's stream, and the host waits until they have ended on the GPU.

    When a peer dies, NCCL is aborted and its stream goes on as if all were well. Only the host can tell, so no result is used before it has.
    """

    def __init__(self, connect: Callable[[], Comm], ranks: list[int], lane: Lane, give_up: Callable[[], None], gpu: torch.device) -> None:
        super().__init__(connect, ranks, lane, give_up)
        self.gpu = gpu
        self._side_stream = torch.cuda.Stream(gpu, priority=-1)  # type: ignore[no-untyped-call]

    def submit(self, job: Job, results: Sequence[torch.Tensor], asynchronous: bool) -> Work:
        if torch.cuda.is_current_stream_capturing():
            raise Error("a call of the backend muster cannot be captured in a CUDA graph")
        stream = torch.cuda.current_stream(self.gpu)
        ready = stream.record_event() if asynchronous else None

        def on_stream(comm: Comm) -> None:
            if ready is None:
                with torch.cuda.stream(stream):
                    job(comm)
                return
            # The job holds its tensors until the side stream is idle, so the allocator need not know that they were used there.
            self._side_stream.wait_event(ready)
            with torch.cuda.stream(self._side_stream):
                job(comm)
            self._side_stream.synchronize()

        return super().submit(on_stream, results, asynchronous)
