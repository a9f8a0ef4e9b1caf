"""Runs calls in order, on the caller's thread or in the background."""

import queue
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.futures import Future

from muster.errors import Error, Timeout
from muster.torch import registry
from muster.torch.compiler import hide_from_compiler
from muster.torch.futures import Callbacks, Turn, take_turns

MAX_QUEUED = 1 << 16  # Beyond this a caller waits for room.


@hide_from_compiler
class Work(dist.Work):
    """An asynchronous call. It is complete once its results can be used, on any stream, and its future's callbacks have run.

    `give_up` makes it fail, and is called when a signal handler raises during the wait for it.
    """

    def __init__(self, results: Sequence[torch.Tensor], give_up: Callable[[], None], lane: "Lane") -> None:
        super().__init__()
        self.heeded = False  # The program has asked how the call went.
        self._results, self._give_up, self._lane = list(results), give_up, lane
        self._error: Exception | None = None
        self._ended = False  # It has, but its callbacks may not have run.
        self._registered = False
        self.performed = threading.Event()
        self._callbacks = Callbacks(lane, self.performed)
        self._future: Future[list[torch.Tensor]] = Future(devices=lane.devices)

    def perform(self, task: Callable[[], None]) -> None:
        try:
            task()
        except Exception as error:
            self._error = error
        self._ended = True
        if self._error:
            self._future.set_exception(self._error)  # type: ignore[arg-type]
        else:
            self._future.set_result(self._results)
        self.performed.set()

    def register(self) -> None:
        """Lets the program wait for the call by naming a result, as a compiled graph does with `wait_tensor`."""
        self._registered = True
        for tensor in self._results:
            registry.add(tensor, self)

    def wait(self, timeout: timedelta | None = None) -> bool:
        self.heeded = True
        if not self._lane.is_current:
            self._await_callbacks(timeout)
        elif not self._ended:
            raise Error("a future's callback cannot wait for a call that was made after the callback was added")
        if self._error:
            raise self._error
        return True

    def _await_callbacks(self, timeout: timedelta | None) -> None:
        try:
            done = self._callbacks.over.wait(timeout.total_seconds() if timeout else None)
        except BaseException:
            self._give_up()
            raise
        if not done:
            raise Timeout(f"the call had not ended after {timeout}")
        if self._registered:
            self._registered = False
            for tensor in self._results:
                registry.release(tensor)

    def get_future(self) -> Future[list[torch.Tensor]]:
        self.heeded = True
        # To PyTorch's C++ code, such as DDP's, an exception is a value like any other unless a callback has raised it.
        future = self._future.then(lambda done: done.value())
        take_turns(future, [self._callbacks])
        return future

    def is_completed(self) -> bool:
        return self._ended if self._lane.is_current else self._callbacks.over.is_set()

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        self.heeded = True
        return self._error

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._results


class Lane:
    """Runs tasks one at a time, in the order in which they were given. Its thread starts with the first that is not waited for."""

    def __init__(self, gpu: torch.device | None = None) -> None:
        self.devices: list[int | str | torch.device] | None = [gpu] if gpu else None
        self._gpu = gpu
        self._queue: queue.Queue[tuple[Work, Callable[[], None]] | None] = queue.Queue(MAX_QUEUED)
        self._running = threading.RLock()
        self._starting = threading.Lock()
        self._thread: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return self._queue.unfinished_tasks > 0

    @property
    def is_current(self) -> bool:
        """Whether the caller is the lane's own thread, as a future's callback is."""
        return threading.current_thread() is self._thread

    def run(self, task: Callable[[], None], give_up: Callable[[], None]) -> None:
        """Returns once the task has run. It spares the time of a switch between threads unless other tasks are queued."""
        if self.busy:
            self.start(Work([], give_up, self), task).wait()
            return
        with self._running:
            task()

    def start(self, work: Work, task: Callable[[], None]) -> Work:
        if self.is_current:
            # A future's callback makes this call and may wait for it, as PowerSGD's do. So it cannot go to the back of the queue.
            work.perform(task)
            return work
        with self._starting:
            if self._thread is None:
                self._thread = threading.Thread(target=self._serve, name="muster", daemon=True)
                self._thread.start()
            self._queue.put((work, task))
        return work

    def next_turn(self) -> Turn:
        """Returns a turn that begins on the lane's thread, after the tasks so far."""
        begun: Future[None] = Future(devices=self.devices)
        return Turn(begun, self.start(Work([], lambda: None, self), lambda: begun.set_result(None)).performed)

    def drain(self) -> None:
        if not self.is_current:
            self._queue.join()

    def stop(self) -> None:
        """Ends the thread, after the tasks that are queued."""
        with self._starting:
            if self._thread is not None and not self.is_current:
                self._queue.put(None)
                self._thread.join()
                self._thread = None

    def _serve(self) -> None:
        if self._gpu:
            torch.cuda.set_device(self._gpu)
        while queued := self._queue.get():
            with self._running:
                queued[0].perform(queued[1])
            del queued  # or its tensors would live until the next call
            self._queue.task_done()
        self._queue.task_done()


# What a synchronous call returns.
DONE = Work([], lambda: None, Lane())
DONE.perform(lambda: None)
