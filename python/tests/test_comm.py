import array
import functools
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from ranks import FolderStore, run_ranks, wait_for

import muster


@pytest.fixture
def on_ranks(library, tmp_path):
    def run(size, function, **expected):
        def rank_main(rank):
            with muster.meet(FolderStore(tmp_path), rank, size, timeout=60) as comm:
                function(comm)

        run_ranks(size, rank_main, **expected)

    return run


def test_every_operation(on_ranks):
    def program(comm):
        rank, mine = comm.rank, np.array([comm.rank + 1, 10.0])
        for op, want in {"sum": [6, 30], "prod": [6, 1000], "min": [1, 10], "max": [3, 10], "avg": [2, 10]}.items():
            out = np.zeros(2)
            comm.allreduce(mine, op, out=out)
            assert out.tolist() == want
        data = mine.copy()
        comm.reduce(data, root=1)
        assert data.tolist() == ([6, 30] if rank == 1 else mine.tolist())
        comm.broadcast(data, root=1)
        assert data.tolist() == [6, 30]

        wide, one = np.zeros(3, int), np.array([rank])
        comm.allgather(wide, one)
        assert wide.tolist() == [0, 1, 2]
        comm.reducescatter(one, wide)
        assert one[0] == 3 * rank
        comm.gather(wide if rank == 2 else None, one, root=2)
        comm.scatter(one, wide + 1 if rank == 2 else None, root=2)
        assert one[0] == 3 * rank + 1
        comm.alltoall(wide, np.arange(3) + 10 * rank)
        assert wide.tolist() == [rank, 10 + rank, 20 + rank]

        counts, block, whole = [0, 1, 2], np.full(rank, rank, np.int16), np.zeros(3, np.int16)
        comm.allgather(whole, block, counts=counts)
        assert whole.tolist() == [1, 2, 2]
        comm.gather(whole, block * 2, counts=counts)
        comm.scatter(block, whole, counts=counts)
        assert block.tolist() == [2 * rank] * rank
        out = np.zeros(3 * rank, np.int16)
        comm.alltoall(out, np.full(3, rank, np.int16), out_counts=[rank] * 3, counts=counts)
        assert out.tolist() == [0] * rank + [1] * rank + [2] * rank

        received = np.zeros(1 << 20)
        with comm.group():
            comm.send(np.full(1 << 20, float(rank)), (rank + 1) % 3)
            comm.recv(received, (rank - 1) % 3)
        assert (received == (rank - 1) % 3).all()

        part = comm.split(None if rank == 0 else 7, key=-rank)
        assert part is None if rank == 0 else (part.rank, part.size) == (2 - rank, 2)
        if part:
            part.close()
        comm.barrier()

    on_ranks(3, program)


def test_kinds_of_array(on_ranks):
    def program(comm):
        for dtype in ["i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]:
            data = np.arange(6, dtype=dtype).reshape(2, 3)
            comm.allreduce(data)
            assert data.ravel().tolist() == [0, 2, 4, 6, 8, 10]
        for dtype in [torch.int8, torch.int64, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2, torch.float32, torch.complex64]:
            tensor = torch.tensor([3, 1, 2]).to(dtype)
            comm.allreduce(tensor[1:])
            assert tensor.to(torch.complex64).tolist() == [3, 2, 4]
        numbers, scalar = array.array("d", [1.5]), np.array(2)
        for data in numbers, scalar, np.zeros((0, 3)), torch.zeros(0):
            comm.allreduce(data)
        assert (numbers[0], scalar) == (3, 4)
        text = b"hello" if comm.rank == 0 else bytearray(5)
        comm.broadcast(text)
        assert text == b"hello"
        comm.broadcast(precise := np.array([1 + comm.rank], np.longdouble) / 3)
        assert precise == np.longdouble(1) / 3

    on_ranks(2, program)


def test_wrong_arguments_change_nothing(on_ranks):
    def program(comm):
        data = np.ones(4)
        for kind, words, call in [
            (ValueError, "not contiguous", lambda: comm.allreduce(data[::2])),
            (ValueError, "not contiguous", lambda: comm.allreduce(torch.ones(2, 3).T)),
            (ValueError, "read-only", lambda: comm.allreduce(b"abcd")),
            (ValueError, "no reduction", lambda: comm.allreduce(data, "mean")),
            (ValueError, "3 counts for 2 ranks", lambda: comm.allgather(data, data[:2], counts=[1, 1, 2])),
            (ValueError, "32 bits", lambda: comm.broadcast(data, root=1 << 32)),
            (ValueError, "resolve_neg", lambda: comm.allreduce(torch.tensor(1 + 2j).conj().imag)),
            (ValueError, "the color is -2", lambda: comm.split(-2)),
            (TypeError, "a list is no array", lambda: comm.allreduce([1])),
            (TypeError, "sum of bool", lambda: comm.allreduce(np.ones(1, bool))),
            (TypeError, "byte order", lambda: comm.allreduce(np.ones(1, ">f4"))),
            (TypeError, "no numbers", lambda: comm.broadcast(np.array([object()]))),
            (TypeError, "holds float64 and the destination float32", lambda: comm.allreduce(data, out=np.ones(4, "f4"))),
            (muster.Error, "need a buffer of 8", lambda: comm.allgather(np.ones(4), data)),
            (muster.Error, "the root is 2", lambda: comm.broadcast(data, root=2)),
            (muster.Error, "--recover", comm.shrink),
        ]:
            with pytest.raises(kind, match=words):
                call()
        comm.allreduce(data)
        assert data.tolist() == [2] * 4
        comm.close()
        with pytest.raises(muster.Error, match="closed"):
            comm.barrier()

    on_ranks(2, program)


def test_ranks_that_disagree_are_told(on_ranks):
    def program(comm):
        with pytest.raises(muster.MismatchError, match="rank 0 called allreduce of 4 float64 by sum, but rank 1 called allreduce of 5"):
            comm.allreduce(np.ones(4 + comm.rank))

    on_ranks(2, program)


@pytest.mark.parametrize("victim", [0, 2])
def test_a_rank_that_is_killed_is_named(on_ranks, victim):
    def program(comm):
        comm.barrier()
        if comm.rank == victim:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(muster.PeerError, match=f"lost rank {victim}") as lost:
            comm.barrier()
        assert lost.value.rank == victim

    on_ranks(3, program, exit_codes=[-signal.SIGKILL if rank == victim else 0 for rank in range(3)])


def test_a_call_times_out(on_ranks, tmp_path):
    def program(comm):
        if comm.rank == 0:
            comm.timeout = 0.05
            with pytest.raises(muster.Timeout, match="barrier: timed out after 50ms"):
                comm.barrier()
            (tmp_path / "over").touch()
            wait_for((tmp_path / "heard").exists)  # Word of its exit could overtake the cause.
        else:
            wait_for((tmp_path / "over").exists)
            with pytest.raises(muster.PeerError, match="lost rank 0: it gave up: timed out"):
                comm.barrier()
                comm.barrier()
            (tmp_path / "heard").touch()

    on_ranks(2, program)


def test_threads_and_signal_handlers_run_while_a_call_waits(on_ranks, tmp_path):
    def program(comm):
        if comm.rank == 1:
            wait_for((tmp_path / "handled").exists)
            comm.barrier()
            wait_for((tmp_path / "interrupted").exists)
            with pytest.raises(muster.PeerError, match="it gave up: interrupted"):
                comm.barrier()
                comm.barrier()
            (tmp_path / "heard").touch()
            return
        signal.signal(signal.SIGUSR1, lambda *_: (tmp_path / "handled").touch())
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGUSR1]).start()
        comm.barrier()
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            comm.barrier()
        (tmp_path / "interrupted").touch()
        wait_for((tmp_path / "heard").exists)

    on_ranks(2, program)


def test_a_meeting_ends_at_ctrl_c_and_at_a_fault_of_the_store(library, tmp_path):
    class Interrupting(FolderStore):
        def set(self, key, value):
            os.kill(os.getpid(), signal.SIGINT)

    def program(rank):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        with pytest.raises(KeyboardInterrupt):
            muster.meet(Interrupting(tmp_path), 0, 2)
        with pytest.raises(muster.Error, match="store has failed") as failed:
            muster.meet(FolderStore(tmp_path / "missing"), 0, 2)
        assert isinstance(failed.value.__cause__, FileNotFoundError)
        with pytest.raises(muster.Error, match="start it with `muster run`"):
            muster.join()

    run_ranks(1, program)


def test_a_fork_is_refused_and_does_no_harm(on_ranks):
    def program(comm):
        def child(_):
            with pytest.raises(muster.Error, match="is a fork"):
                comm.barrier()
            comm.close()

        run_ranks(1, child)
        comm.barrier()

    on_ranks(2, program)


SURVIVE = """
import array, os, muster
comm = muster.join()
try:
    comm.barrier()  # A slow rank may still be in it when rank 1 has exited.
    if comm.rank == 1:
        os._exit(3)
    comm.barrier()
except muster.PeerError as lost:
    comm = comm.shrink()
    total = array.array("i", [1])
    comm.allreduce(total)
    print("lost", lost.rank, "left", total[0])
"""


def test_a_child_of_multiprocessing_closes_what_it_leaves_open(library, tmp_path):
    def program(rank):
        comm = muster.meet(FolderStore(tmp_path), rank, 2, timeout=60)
        if rank == 1:
            with pytest.raises(muster.PeerError) as left:
                wait_for(lambda: comm.reach(0))
            assert "without closing" not in str(left.value)
        comm.broadcast(value := np.array([42 - rank]))
        assert value == 42

    run_ranks(2, program)


def use_at_the_very_end(rank, folder):
    comm = muster.meet(FolderStore(folder), rank, 2, timeout=60)

    def last():
        threading.main_thread().join()
        comm.barrier()
        (folder / f"done{rank}").touch()

    threading.Thread(target=last).start()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_childs_threads_may_make_calls_after_it_has_returned(library, tmp_path, method):
    run_ranks(2, functools.partial(use_at_the_very_end, folder=tmp_path), method=method)
    assert (tmp_path / "done0").exists() and (tmp_path / "done1").exists()


DISAGREE = """
import sys, muster
from ranks import FolderStore
comm = muster.meet(FolderStore("."), int(sys.argv[1]), 2, timeout=60)
comm.broadcast(bytearray(1), root=comm.rank)
sys.exit(int(sys.argv[2]))
"""


@pytest.mark.parametrize(("own_code", "code"), [("0", 1), ("42", 42)])
def test_a_disagreement_that_only_closing_shows_fails_the_process(environment, tmp_path, own_code, code):
    environment["PYTHONPATH"] += os.pathsep + os.path.dirname(__file__)

    def run(rank):
        command = [sys.executable, "-c", DISAGREE, rank, own_code]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    with ThreadPoolExecutor() as threads:
        ranks = list(threads.map(run, "01"))
    assert any(rank.returncode == code and "ranks disagree" in rank.stderr for rank in ranks), ranks


def test_survivors_shrink(muster_run):
    job = muster_run("--local 3 --recover", "-c", SURVIVE)
    assert (job.returncode, job.stdout.count("lost 1 left 2")) == (0, 2), job.stderr
