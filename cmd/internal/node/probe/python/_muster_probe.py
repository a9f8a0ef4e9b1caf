"""Answers the questions of a rank's supervisor, from a thread that sleeps between them. protocol.go describes the messages."""

from __future__ import annotations

import _socket as socket  # which gevent and eventlet leave alone
import atexit
import contextlib
import functools
import json
import os
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable
from datetime import timedelta
from typing import Any  # for PyTorch's store

import _muster_hook as hook
import _muster_torch as inside

# A reading can fail while the program makes or destroys a group. This many failures in a row, at one kind of question, turn the probe off.
MAX_FAILURES = 3
MAX_THREADS, MAX_FRAMES = 32, 100
TIMEOUT_SECONDS = 5
NO_GIL = "its Python runs without the GIL, where reading another thread's stack can crash it"

# The releases of PyTorch whose store protocol package torchstore speaks.
STORE_RELEASES = (2, 3), (2, 14)


def start(address: str) -> None:
    name, rank, size, port = address.split("/")
    probe = Probe(connect(name, {"rank": int(rank)}), inside.Torch(int(rank), int(size)))
    inside.turn_recorder_on()
    atexit.register(probe.stop)
    os.register_at_fork(after_in_child=probe.forget)
    hook.start_new_thread(probe.run, ())  # a program that joins every threading.Thread would wait for ever
    if STORE_RELEASES[0] <= inside.release() <= STORE_RELEASES[1]:
        hand_over_store(name, int(rank), int(port))


def connect(name: str, hello: dict[str, int]) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    try:
        connection.settimeout(TIMEOUT_SECONDS)
        connection.connect("\0" + name)
        connection.sendall(json.dumps(hello).encode() + b"\n", socket.MSG_NOSIGNAL)
    except OSError:
        connection.close()
        raise
    return connection


class Probe:
    def __init__(self, connection: socket.socket, torch: inside.Torch) -> None:
        connection.settimeout(None)
        self.connection, self.torch = connection, torch
        self.answering = hook.allocate_lock()
        self.failures: Counter[str] = Counter()
        self.off = ""

    def run(self) -> None:
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # they are for the program's threads
            while question := self.connection.recv(1).decode():
                with self.answering:
                    answer = {"question": question, **self.answer(question)}
                self.connection.sendall(json.dumps(answer).encode() + b"\n", socket.MSG_NOSIGNAL)
        except Exception:  # the supervisor has gone, or Python is ending
            pass
        self.connection.close()

    def answer(self, question: str) -> dict[str, object]:
        if not getattr(sys, "_is_gil_enabled", lambda: True)():
            return {"off": NO_GIL, "stacks": [{"missing": NO_GIL}]}
        if question == "s":
            return {"stacks": stacks()}
        if self.off:
            return {"off": self.off}
        try:
            answer = self.torch.read(look=question != "c", explain=question == "e")
        except inside.Joined:
            return {"joined": True}
        except inside.Unwatchable as reason:
            return {"off": str(reason)}
        except Exception as error:
            self.failures[question] += 1
            if self.failures[question] >= MAX_FAILURES:
                self.off = f"the probe has turned itself off, since it does not know PyTorch {inside.version()}: {error!r}"
            return {"failed": True}
        self.failures[question] = 0
        return answer

    def stop(self) -> None:
        """Keeps the thread out of PyTorch from now on. Python ends threads by unwinding them, which aborts inside C++."""
        self.answering.acquire(timeout=1)
        try:
            self.connection.shutdown(socket.SHUT_RDWR)
        except OSError:
            pass

    def forget(self) -> None:
        """Runs in a forked child, which has the socket but not the thread."""
        atexit.unregister(self.stop)
        self.connection.close()


def stacks() -> list[dict[str, object]]:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    names[hook.MAIN_THREAD] = "MainThread"  # whatever the program calls it
    found: list[dict[str, object]] = []
    for ident, frames in inside.threads()[:MAX_THREADS]:
        lines = [{"file": f.f_code.co_filename, "line": f.f_lineno, "function": f.f_code.co_name} for f in frames[:MAX_FRAMES]]
        found.append({"thread": names.get(ident, "unnamed"), "frames": lines[::-1]})
    return found


def hand_over_store(name: str, job_rank: int, job_port: int) -> None:
    """Has the supervisor serve the store that rank 0 would serve on MASTER_PORT, so that it outlives rank 0."""
    rendezvous = sys.modules["torch.distributed.rendezvous"]
    create: Callable[..., Any] = rendezvous._create_c10d_store

    def is_served(size: int) -> bool:
        try:
            with contextlib.closing(connect(name, {"rank": job_rank, "store_size": size})) as connection:
                return connection.recv(1) == b"y"
        except OSError:
            return False

    @functools.wraps(create)
    def create_or_join(hostname: str, port: int, rank: int, world_size: int, timeout: timedelta, *more: object, **named: object) -> object:
        usual = port == job_port and world_size > 1 and not rendezvous._torchelastic_use_agent_store()
        if usual and rank == job_rank == 0 and is_served(world_size):
            store = rendezvous.TCPStore(hostname, port, world_size, False, timeout)
            store.delete_key("muster/rank/0")
            store.wait(["muster/all_ranks_joined"])  # as the rank that serves a store does
            return store
        store = create(hostname, port, rank, world_size, timeout, *more, **named)
        if usual and rank != 0:
            with contextlib.suppress(RuntimeError):  # a rank 0 that serves the store itself may have ended already
                store.delete_key(f"muster/rank/{rank}")  # package torchstore says why; PyTorch's own store ignores it
        return store

    vars(rendezvous)["_create_c10d_store"] = create_or_join
