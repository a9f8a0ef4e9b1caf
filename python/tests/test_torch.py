import os
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from datetime import timedelta

import pytest
import torch
import torch._dynamo  # An optimizer imports it, which would take each rank seconds.
import torch.distributed as dist
import torch.distributed.fsdp
import torch_checks
from ranks import run_ranks, wait_for
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch.distributed.tensor import distribute_tensor
from torch.nn.parallel import DistributedDataParallel

import muster


@pytest.fixture
def on_ranks(library, tmp_path):
    def run(size, function, **expected):
        def rank_main(rank):
            dist.init_process_group("muster", f"file://{tmp_path}/store", timedelta(seconds=60), size, rank)
            function(rank)
            dist.destroy_process_group()

        run_ranks(size, rank_main, **expected)

    return run


def pytest_generate_tests(metafunc):
    if "seed" in metafunc.fixturenames:
        first = metafunc.config.getoption("first_seed")
        metafunc.parametrize("seed", range(first, first + metafunc.config.getoption("seeds")))


def test_every_operation_and_type_agrees_with_gloo(on_ranks, seed):
    on_ranks([3, 2, 1, 4, 5][seed % 5], lambda _: torch_checks.compare_operations(seed, "cpu"))


def test_ddp_and_fsdp2_on_a_mesh(on_ranks):
    on_ranks(4, lambda _: torch_checks.compare_training("cpu"))


def test_a_hook_may_wait_for_calls_in_its_callbacks(on_ranks):
    def program(rank):
        model = DistributedDataParallel(torch_checks.network(), bucket_cap_mb=0.001)
        model.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
        torch_checks.train(model, "cpu", rank, 2)
        dist.all_gather_object(both := [None, None], list(model.parameters()))
        torch.testing.assert_close(*both, rtol=0, atol=0)

    on_ranks(2, program)


@pytest.mark.parametrize("check", ["callbacks", "waiting_for_callbacks", "order_of_callbacks", "waiting_by_tensor", "uneven_inputs"])
def test_the_order_and_the_end_of_asynchronous_calls(on_ranks, check):
    on_ranks(2, lambda _: getattr(torch_checks, f"check_{check}")("cpu"))


def test_other_futures_are_left_alone(on_ranks):
    class Unhashable(torch.futures.Future):
        __hash__ = None

    def program(rank):
        ours, other = dist.barrier(async_op=True).get_future(), Unhashable()
        other.add_done_callback(lambda _: None)
        futures = [other.then(lambda done: done.value() + 1), torch.futures.collect_all([ours, other]).then(lambda _: 3)]
        other.set_result(1)
        assert torch.futures.wait_all(futures) == [2, 3]

    on_ranks(2, program)


def test_a_callback_that_comes_too_late_for_another_group_is_refused(on_ranks):
    def program(rank):
        other, tensor = dist.new_group(), torch.ones(1)
        dist.barrier(async_op=True).get_future().then(lambda _: dist.all_reduce(tensor, group=other)).wait()
        assert tensor == 2
        if rank == 0:
            late = dist.irecv(tensor, 1).get_future().then(lambda _: dist.all_reduce(tensor))
        dist.barrier()
        if rank == 1:
            dist.send(tensor, 0)
            return
        for call in late.wait, dist.barrier:
            with pytest.raises(RuntimeError, match="have raced to make calls"):
                call()

    on_ranks(2, program)


def test_a_refusal_that_only_a_callback_has_seen_fails_the_groups_end(on_ranks):
    def program(rank):
        group = dist.new_group()
        if rank == 0:
            work = dist.irecv(torch.ones(1), 1)
            work.get_future().add_done_callback(lambda _: dist.barrier(group))
        dist.barrier(group)
        if rank == 1:
            dist.send(torch.ones(1), 0)
            return
        work.wait()
        with pytest.raises(muster.Error, match="have raced to make calls"):
            dist.destroy_process_group(group)

    on_ranks(2, program)


def test_a_call_that_is_refused_is_reported_although_nobody_waits_for_it(on_ranks):
    def program(rank):
        group = dist.new_group()
        for later in lambda: dist.barrier(group), lambda: dist.destroy_process_group(group):
            dist.all_reduce(torch.ones(2).to_sparse(), group=group, async_op=True)
            with pytest.raises(muster.Error, match=r"an earlier asynchronous call failed: .*only dense"):
                later()
        refused = dist.all_reduce(torch.ones(2).to_sparse(), async_op=True)
        dist.all_reduce(tensor := torch.ones(1), async_op=True).wait()
        assert tensor == 2
        with pytest.raises(TypeError):
            refused.wait()
        dist.barrier()

    on_ranks(2, program)


def test_calls_suit_autocast_autograd_and_overlapping_tensors(on_ranks):
    def program(rank):
        with torch.autocast("cpu"):
            dist.reduce_scatter(half := torch.zeros(1).half(), [torch.ones(1).half()] * 2)
        assert half == 2
        weights, mask = torch.ones(2, requires_grad=True), torch.tensor([True, False])
        loss = (weights * mask).sum()
        dist.all_reduce(mask, dist.ReduceOp.MAX)
        loss.backward()
        wide = torch.tensor([1, 10]) * (rank + 1)
        torch_checks.reduce_scatter_single(wide[:1], wide)
        torch_checks.all_gather_single(wide, wide[:1])
        assert wide.tolist() == [3, 30]

    on_ranks(2, program)


def test_ddp_with_uneven_inputs_under_the_compiler(on_ranks):
    def program(rank):
        layers = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2))  # The forward pass broadcasts its buffers.
        model = DistributedDataParallel(layers, find_unused_parameters=True)
        compiled = torch.compile(model, backend="eager")
        with model.join():
            for _ in range(1 + rank):
                compiled(torch.randn(4, 2)).square().sum().backward()
        dist.all_gather_object(both := [None, None], layers.state_dict())
        torch.testing.assert_close(*both, rtol=0, atol=0)

    on_ranks(2, program)


def test_objects(on_ranks):
    def program(rank):
        dist.broadcast_object_list(sent := [{"from": rank}, "x" * rank], src=1)
        assert sent == [{"from": 1}, "x"]
        dist.gather_object("y" * rank, gathered := [None] * 2 if rank == 0 else None)
        dist.scatter_object_list(mine := [None], gathered)
        assert mine == ["y" * rank]
        (dist.recv_object_list if rank else dist.send_object_list)(mine, 1 - rank)
        assert mine == [""]

    on_ranks(2, program)


def test_tensors_and_reductions_that_gloo_lacks(on_ranks):
    from torch.distributed import _functional_collectives as functional

    def program(rank):
        dist.all_reduce(scaled := torch.ones(2), dist._make_nccl_premul_sum(0.25))
        assert scaled.tolist() == [0.5, 0.5]
        weights = torch.nn.Parameter(torch.ones(2, 3).T)
        dist.all_reduce(weights, async_op=True).wait()
        assert (weights == 2).all()
        with torch.inference_mode():
            dist.all_reduce(inferred := torch.ones(2, 3).T, async_op=True).wait()
        assert (inferred == 2).all()
        dist.broadcast(repeated := torch.zeros(3) if rank else torch.ones(1).expand(3), 0)
        assert repeated.tolist() == [1, 1, 1]
        dist.all_reduce(pending := functional.all_reduce(torch.ones(2), "sum", dist.group.WORLD))
        assert pending.tolist() == [4, 4]
        dist.all_to_all_single(same := torch.tensor([0, 1]) + 10 * rank, same)
        assert same.tolist() == [rank, 10 + rank]
        dist.group.WORLD.allreduce(same, dist.ReduceOp.MAX).wait()
        dist.group.WORLD.broadcast(mine := torch.tensor(rank), 1).wait()
        assert (same.tolist(), mine) == ([1, 11], 1)
        torch_checks.check_messages_to_self("cpu")
        replicated = distribute_tensor(torch.ones(4, 2), dist.init_device_mesh("cpu", (2,)))

        for words, call in [
            ("only dense", lambda: dist.all_reduce(torch.ones(2).to_sparse())),
            ("is a DTensor", lambda: dist.all_reduce(replicated[1:])),
            ("DTensor does not hold its own", lambda: dist.group.WORLD._comm.allreduce(replicated[1])),
            ("meta", lambda: dist.all_reduce(torch.ones(2, device="meta"))),
            ("cannot reduce torch.float32 by BAND", lambda: dist.all_reduce(torch.ones(2), dist.ReduceOp.BAND)),
            ("need a buffer of 4", lambda: torch_checks.all_gather_single(torch.ones(3), torch.ones(2))),
            ("give recv a src", lambda: dist.recv(torch.ones(2))),
        ]:
            with pytest.raises((TypeError, muster.Error), match=words):
                call()
        for call in dist.monitored_barrier, lambda: dist.split_group(split_ranks=[[0], [1]]):
            with pytest.raises((RuntimeError, ValueError)):
                call()
        dist.barrier()

    on_ranks(2, program)


def test_asynchronous_calls_return_at_once_and_keep_their_order(on_ranks, tmp_path):
    def program(rank):
        tensor = torch.ones(1)
        if rank == 1:
            wait_for((tmp_path / "started").exists)
        works = [dist.all_reduce(tensor, async_op=True) for _ in range(10)]
        parts = [torch.zeros(1), last := torch.zeros(1)]
        works.insert(1, dist.all_gather(parts, tensor, async_op=True))
        parts.clear()
        if rank == 0:
            assert not works[0].is_completed()
            with pytest.raises(muster.Timeout):
                works[0].wait(timedelta(milliseconds=1))
            (tmp_path / "started").touch()
        dist.all_reduce(tensor)
        assert all(work.is_completed() for work in works) and last.item() == 2**10
        assert works[-1].get_future().wait()[0].item() == 2**11

    on_ranks(2, program)


def test_messages_overtake_collectives_but_not_each_other(on_ranks):
    def program(rank):
        tensor = torch.full((1 << 20,), float(rank))
        if rank == 1:
            work = dist.irecv(tensor, 0)
            dist.barrier()
            work.wait()
            assert not tensor.any()
            with pytest.raises(muster.MismatchError, match="has tag 1, but the receiver expected 2"):
                dist.recv(tensor, 0, tag=2)
            dist.irecv(tensor, 0)  # Destroying the group must not wait for this.
        else:
            dist.barrier()
            dist.send(tensor, 1)
            dist.send(tensor, 1, tag=1)

    on_ranks(2, program)


def test_a_receive_that_gets_no_message_fails_only_the_receiver(on_ranks):
    def program(rank):
        for _ in range(100):  # Only at times does the sender hear of it before it has left.
            group = dist.new_group(timeout=timedelta(seconds=20))
            if rank == 0:
                dist.send(torch.ones(1), 1, group)
            else:
                dist.recv(torch.ones(1), 0, group)
                with pytest.raises(muster.PeerError):
                    dist.recv(torch.ones(1), 0, group)
            dist.destroy_process_group(group)

    on_ranks(2, program)


def test_a_message_that_is_never_received_is_reported(on_ranks):
    def program(rank):
        group = dist.new_group()
        (dist.recv if rank else dist.send)(torch.ones(1), 1 - rank, group)
        if rank == 0:
            dist.send(torch.ones(1), 1, group)
        dist.barrier()
        if rank == 1:
            dist.destroy_process_group(group)
        dist.barrier()
        if rank == 0:
            with pytest.raises(muster.MismatchError, match="rank 1 received"):
                dist.destroy_process_group(group)

    on_ranks(2, program)


def test_a_receiver_learns_that_its_peer_has_left(on_ranks):
    def program(rank):
        if rank == 0:
            with pytest.raises(muster.PeerError) as lost:
                dist.recv(torch.ones(1), 2)
            assert lost.value.rank == 2

    on_ranks(3, program)


def test_a_first_message_needs_neither_rank_0_nor_the_store(on_ranks):
    def program(rank):
        dist.barrier()
        if rank == 0:
            return
        dist.group.WORLD._store = None  # Under Slurm it ends with rank 0.
        (dist.send if rank == 1 else dist.recv)(tensor := torch.tensor(rank), 3 - rank)
        assert tensor == 1

    on_ranks(3, program)


def interrupt_the_wait():
    def is_waiting():
        stack = traceback.extract_stack(sys._current_frames()[threading.main_thread().ident])
        return any(frame.filename.endswith("lane.py") and "over.wait" in frame.line for frame in stack)

    wait_for(is_waiting)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


@pytest.mark.parametrize("call", [lambda: dist.send(torch.ones(1), 1), lambda: dist.barrier(async_op=True).wait()])
def test_ctrl_c_gives_up_a_call_on_another_thread(on_ranks, tmp_path, call):
    def program(rank):
        if rank == 1:
            wait_for((tmp_path / "destroyed").exists)
            return
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt_the_wait).start()
        with pytest.raises(KeyboardInterrupt):
            call()
        with pytest.raises(muster.Error, match="has given up a call"):
            dist.barrier()
        (tmp_path / "destroyed").touch()

    on_ranks(2, program)


def test_a_groups_timeout_can_change(on_ranks, tmp_path):
    def program(rank):
        if rank == 1:
            wait_for((tmp_path / "over").exists)
            return
        dist.group.WORLD.set_timeout(timedelta(milliseconds=50))
        for call in lambda: dist.recv(torch.ones(1), 1), dist.barrier:
            with pytest.raises(muster.Timeout, match="after 50ms"):
                call()
        (tmp_path / "over").touch()

    on_ranks(2, program)


def test_ranks_that_disagree_are_told(on_ranks):
    def program(rank):
        group = dist.new_group([1, 2])
        if rank > 0:
            with pytest.raises(muster.MismatchError, match=r"allreduce of 1 float32 by sum, but rank 1 called broadcast.*ranks are \[1, 2\]"):
                dist.all_reduce(torch.ones(1), group=group) if rank == 1 else dist.broadcast(torch.ones(1), 1, group=group)
                dist.barrier(group)

    on_ranks(3, program)


def test_reductions_that_the_library_lacks_must_agree_too(on_ranks):
    def program(rank):
        with pytest.raises(muster.MismatchError, match=r"rank 0 reduces torch\.int64 by BAND, but rank 1 reduces torch\.int64 by BOR"):
            dist.all_reduce(torch.tensor(rank), [dist.ReduceOp.BAND, dist.ReduceOp.BOR][rank])

    on_ranks(2, program)


def test_a_backward_pass_names_the_rank_that_died(on_ranks):
    def program(rank):
        model = DistributedDataParallel(torch_checks.network(), process_group=dist.new_group())  # The idle default group breaks too.
        loss = model(torch.ones(8)).sum()
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        with pytest.raises(RuntimeError, match="lost rank 1"):
            loss.backward()
        with pytest.raises(muster.PeerError):
            dist.recv(torch.ones(1), 1)

    on_ranks(2, program, exit_codes=[0, -signal.SIGKILL])


class Numbers(torch.utils.data.Dataset):
    def __len__(self):
        return 8

    def __getitem__(self, index):
        with pytest.raises(muster.Error, match="forked"):
            dist.barrier()
        return index + dist.get_rank()


def test_forked_workers_are_safe(on_ranks):
    def program(rank):
        for _ in range(2):
            for step, batch in enumerate(torch.utils.data.DataLoader(Numbers(), num_workers=2, multiprocessing_context="fork")):
                dist.all_reduce(batch, async_op=True).wait()
                assert batch.item() == 2 * step + 1

    on_ranks(2, program)


def test_under_muster_run_on_two_nodes(muster_run):
    job = muster_run("--local 2", torch_checks.__file__, "cpu")
    assert (job.returncode, job.stdout.count("checked on cpu")) == (0, 2), job.stderr


# Two network namespaces stand for hosts. The first knows MASTER_ADDR as loopback, as a host often does its own name.
TWO_HOSTS = """
set -e
ip link set lo up
ip link add first type veth peer name second
ip address add 10.0.0.1/24 dev first
ip link set first up
unshare --net sh -ec '
  touch apart
  until ip address add 10.0.0.2/24 dev second 2>/dev/null; do sleep 0.05; done
  ip link set second up
  ip link set lo up
  RANK=1 MASTER_ADDR=10.0.0.1 exec "$@"' sh "$@" &
until [ -e apart ]; do sleep 0.05; done
ip link set second netns $!
RANK=0 MASTER_ADDR=127.0.0.1 "$@"
wait $!
"""
SUM = """
import array, os, muster
from ranks import FolderStore
with muster.meet(FolderStore("."), int(os.environ["RANK"]), 2, timeout=60) as comm:
    comm.allreduce(total := array.array("i", [comm.rank + 1]))
    print(f"{total[0]} ", end="")
"""


@pytest.fixture
def isolated(environment, tmp_path):
    """Runs a shell script in a network of its own, and ends all its processes with it."""
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child"]
    if not shutil.which("ip") or not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs ip, and unshare with user namespaces")

    def run(script, *arguments):
        command = [*unshare, "sh", "-c", script, "sh", sys.executable, *arguments]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=240)

    return run


def test_hosts_find_their_addresses_with_no_cluster(isolated, environment):
    del environment["GLOO_SOCKET_IFNAME"]
    environment["PYTHONPATH"] += os.pathsep + os.path.dirname(__file__)
    ranks = isolated(TWO_HOSTS, "-c", SUM)
    assert (ranks.returncode, ranks.stdout.split()) == (0, ["3", "3"]), ranks.stderr


def test_the_benchmark_under_torchrun(isolated):
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--master-port", "29500"]
    ranks = isolated('ip link set lo up && "$@"', *torchrun, "-m", "muster.torch.bench", "--sizes", "8", "4096", "--rounds", "1", "--seconds", "0")
    assert ranks.returncode == 0, ranks.stderr
    lines = [line for line in ranks.stdout.splitlines() if line and "Gloo]" not in line and "connected" not in line]  # Gloo may announce its peers.
    assert [line.split()[0] for line in lines] == ["2", "bytes", "8", "4096"]
