"""Runs the probe over a stand-in for PyTorch, in states that the real one reaches only on GPUs or in other releases.

The probe's folder is on PYTHONPATH. Each test is a process of its own, which plays the supervisor as well as the job.
"""

import _thread
import json
import os
import signal
import socket
import sys
import threading
from types import SimpleNamespace


class ProcessGroup:
    bound_device_id = None

    def size(self):
        return 3

    def _get_sequence_number_for_group(self):
        return 5


class Job:
    def __init__(self, backend):
        self.group = group = ProcessGroup()
        self.status = {"0": {"last_enqueued_collective": "5", "last_completed_collective": "5"}}
        self.entries = []
        world = SimpleNamespace(
            default_pg=group,
            pg_names={group: "0"},
            pg_map={group: (backend, None)},
            pg_group_ranks={group: {0: 0, 1: 1, 2: 2}},
            pg_backend_config={group: "cuda:" + backend},
        )
        recorders = SimpleNamespace(_dump_fr_trace_json=self.dump, _dump_nccl_trace_json=self.dump)
        sys.modules["torch"] = SimpleNamespace(__file__="/torch/__init__.py", _C=SimpleNamespace(_distributed_c10d=recorders))
        sys.modules["torch.version"] = SimpleNamespace(__version__="9.0")
        sys.modules["torch.distributed.distributed_c10d"] = SimpleNamespace(_world=world, get_rank=lambda: 0, init_process_group=None)
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind("\0" + os.environ["MUSTER_PROBE"].split("/")[0])
            listener.listen()
            __import__("colorsys")  # the probe starts at the next import
            self.probe = listener.accept()[0].makefile("rw")
        self.probe.readline()

    def dump(self, entries, only_active):
        return json.dumps({"pg_config": {"0": {}}, "pg_status": self.status, "entries": self.entries if entries else []})

    def ask(self, question):
        self.probe.write(question)
        self.probe.flush()
        return json.loads(self.probe.readline())

    def ask_during(self, blocked, text):
        """Returns the first explanation that has some text in it, while the main thread is in blocked(work), whose wait() has no frame."""
        lock, answers = threading.Lock(), []

        def ask():
            while not answers or text not in str(answers[-1]):
                answers.append(self.ask("e"))
            lock.release()

        lock.acquire()
        threading.Thread(target=ask).start()
        blocked(SimpleNamespace(wait=lock.acquire))
        return answers[-1]


def sends_with_nccl_are_progress():
    job = Job("nccl")
    before = job.ask("l")
    assert job.ask("l")["progress"] == before["progress"]
    job.status["0"]["last_enqueued_collective"] = "6"
    assert job.ask("l")["progress"] != before["progress"]


def blocking_wait_cannot_be_followed():
    os.environ["TORCH_NCCL_BLOCKING_WAIT"] = "1"
    assert "BLOCKING_WAIT" in Job("nccl").ask("c")["off"]


def musters_backend_watches_itself():
    assert Job("muster,cpu:nccl").ask("l") == {"question": "l", "joined": True}


def another_backend_cannot_be_followed():
    job = Job("mpi")
    sys.modules["torch.distributed.distributed_c10d"].get_backend = lambda: "mpi"
    assert "backend is mpi" in job.ask("l")["off"]


def unknown_entries_turn_it_off():
    job = Job("gloo")
    job.status["0"]["last_enqueued_collective"], job.entries = "6", [{"renamed": True}]
    answers = [job.ask(question) for question in "cecececl"]
    assert "turned itself off" in answers[-1]["off"], answers


def waiting_for_an_irecv_is_a_wait():
    job = Job("gloo")
    assert job.ask_during(lambda future: future.wait(), f"{__file__}:{sys._getframe().f_lineno}")["wait"] is None
    job.status["0"]["last_enqueued_collective"] = job.status["0"]["last_completed_collective"] = "4"
    assert job.ask_during(lambda work: work.wait(), "irecv")["wait"]["transfer"]


def a_split_waits_for_ranks_outside_the_group():
    class Array(list):
        __bool__ = None  # NumPy's raises too

    job, c10d = Job("nccl"), {}
    exec(compile("def new_group(ranks, work): work.wait()", "/torch/distributed/distributed_c10d.py", "exec"), c10d)
    for job.group.bound_device_id, want in [(None, [0, 1]), ("cuda:0", [0, 1, 2])]:
        assert job.ask_during(lambda work: c10d["new_group"](Array([1, 0]), work), "new_group")["wait"]["ranks"] == want


def coroutines_keep_their_signals():
    original = _thread.start_new_thread
    coroutines = []
    _thread.start_new_thread = lambda function, arguments: coroutines.append(function)  # as gevent's runs it later, in this thread
    job = Job("gloo")
    _thread.start_new_thread = original
    assert not coroutines and job.ask("c")["counts"] and not signal.pthread_sigmask(signal.SIG_BLOCK, [])


def a_renamed_main_thread_is_still_the_main_one():
    threading.current_thread().name = "trainer"
    assert Job("gloo").ask("s")["stacks"][0]["thread"] == "MainThread"


def no_stack_is_read_without_the_gil():
    job = Job("gloo")
    sys._is_gil_enabled, sys._current_frames = lambda: False, os.abort
    assert "GIL" in job.ask("l")["off"] and "GIL" in job.ask("s")["stacks"][0]["missing"]


globals()[sys.argv[1]]()
