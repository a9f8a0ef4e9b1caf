"""Reads what a rank does in torch.distributed. It wraps no call, and keeps no object of PyTorch's between readings.

Three sources are used, from the cheapest:

  - each process group's count of calls;
  - the threads' stacks, which show a call that blocks;
  - PyTorch's flight recorder, which shows a call that was launched and has not ended, such as DDP's in backward().
    Listing its entries takes milliseconds and queries CUDA events, so that is left until a rank has stood still for seconds.
"""

from __future__ import annotations

import dis
import functools
import gc
import json
import math
import os
import re
import sys
from types import CodeType, FrameType
from typing import Any  # for PyTorch's private objects and its JSON

import _muster_hook as hook

RECORDERS = {"gloo": "_dump_fr_trace_json", "nccl": "_dump_nccl_trace_json"}

# The functions of torch.distributed that wait for other ranks. Those for objects are left out, since they call these.
BLOCKING = re.compile(
    r"(?!.*object)(init_process_group|(new|split)_group|i?send|i?recv|broadcast|all_|reduce|gather|scatter|(monitored_)?barrier|_verify_param_shape)"
)
# In these, all ranks must pass tensors of one size.
SAME_SIZE = ("all_reduce", "broadcast", "reduce")

TORCH = os.path.dirname(sys.modules["torch"].__file__ or "") + os.sep
DISTRIBUTED = (TORCH + "distributed/distributed_c10d.py", TORCH + "distributed/utils.py")
PYTHON = (os.path.dirname(os.__file__) + os.sep, os.path.dirname(sys.executable or os.__file__) + os.sep, "<frozen", "<eval_with_key")


class Unwatchable(Exception):
    """The job uses PyTorch in a way that the probe cannot follow."""


class Joined(Exception):
    """The job's groups use Muster's own collectives, which report their stalls themselves."""


def version() -> str:
    return str(sys.modules["torch.version"].__version__)


def release() -> tuple[int, ...]:
    return tuple(int(number) for number in re.findall(r"\d+", version())[:2])


def turn_recorder_on() -> None:
    """Gives an older PyTorch the default of later ones. os.environ does not show it, so the program can still choose."""
    if release() < (2, 13) and not {"TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE"} & os.environ.keys():
        os.putenv("TORCH_FR_BUFFER_SIZE" if release() >= (2, 8) else "TORCH_NCCL_TRACE_BUFFER_SIZE", "2000")


def threads() -> list[tuple[int, list[FrameType]]]:
    """Returns the frames of the program's threads, each from the innermost. The main thread comes first."""
    collecting = sys.version_info[:2] == (3, 11) and gc.isenabled()
    if collecting:
        gc.disable()  # that release deadlocks if it collects garbage within the next call
    try:
        innermost = sys._current_frames()
    finally:
        if collecting:
            gc.enable()
    del innermost[hook.get_ident()]
    found = []
    for ident in sorted(innermost, key=lambda ident: ident != hook.MAIN_THREAD):
        frames = [innermost[ident]]
        while caller := frames[-1].f_back:
            frames.append(caller)
        found.append((ident, frames))
    return found


def where(frames: list[FrameType]) -> str:
    """Returns the innermost line of the user's code, or else of a library that is not PyTorch."""

    def remoteness(frame: FrameType) -> int:
        file = frame.f_code.co_filename
        if file.startswith(TORCH) or "torchinductor" in file:
            return 2
        if "site-packages" in file or "dist-packages" in file:
            return 1
        return 2 if file.startswith(PYTHON) else 0

    frame = min(frames, key=remoteness)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def blocking_call(frames: list[FrameType]) -> FrameType | None:
    return next((f for f in frames if f.f_code.co_filename in DISTRIBUTED and BLOCKING.match(f.f_code.co_name)), None)


@functools.lru_cache(maxsize=64)
def calls_wait(code: CodeType, offset: int) -> bool:
    """Reports whether the instruction at an offset calls something.wait()."""
    if "wait" not in code.co_names:
        return False
    before = [(i.opname, i.argval) for i in dis.get_instructions(code) if i.offset <= offset and "CALL" not in i.opname]
    return before[-1:] in ([("LOAD_ATTR", "wait")], [("LOAD_METHOD", "wait")])


class Group:
    def __init__(self, world: Any, group: Any, name: str) -> None:
        self.group, self.name = group, name
        self.ranks: list[int] = list(world.pg_group_ranks[group])
        self.key = f"{name}/{self.ranks[0]}"  # the groups of one split can share a name
        pairs = (pair.split(":") for pair in world.pg_backend_config[group].split(","))
        self.devices = {backend: device for device, backend in pairs}
        self.joined = "muster" in self.devices  # in a list of backends it serves every device
        self.backends = [] if self.joined else [backend for backend in self.devices if backend in RECORDERS]
        self.plain = world.pg_map[group][0] in RECORDERS

    def count(self) -> int:
        if self.plain:  # unlike _get_backend, this does not give up the GIL, so the reading stays punctual
            return int(self.group._get_sequence_number_for_group())
        device = sys.modules["torch"].device
        return sum(self.group._get_backend(device(self.devices[backend]))._get_sequence_number_for_group() for backend in self.backends)


class Torch:
    def __init__(self, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.c10d = sys.modules["torch.distributed.distributed_c10d"]
        self.checked: set[str] = set()  # the backends whose recorder is known to be on
        self.pending: dict[str, tuple[object, list[Any]]] = {}  # by backend: the recorder's status, and the entries at that time

    def read(self, look: bool, explain: bool) -> dict[str, object]:
        groups = self.groups()
        counts = {group.key: group.count() for group in groups}
        for group in groups:
            self.check_recorders(group, counts[group.key])
        if groups:
            counts["init_process_group"] = 1
        answer: dict[str, object] = {"counts": counts}
        if not look:
            return answer
        answer.update(self.read_stacks(groups, explain))
        if any("nccl" in group.backends for group in groups):  # its counts leave out sends and receives
            answer["progress"] = hash(str(self.status("nccl")))
        if explain:
            answer["wait"] = self.recorded_wait(groups) or answer.get("wait")
        return answer

    def read_stacks(self, groups: list[Group], explain: bool) -> dict[str, object]:
        """Does nothing slow, since the frames keep the program's variables alive."""
        stacks = [frames for _, frames in threads()]
        frames = next((frames for frames in stacks if blocking_call(frames)), stacks[0])
        found: dict[str, object] = {"where": where(frames)}
        if call := blocking_call(frames):
            return {**found, "inside": call.f_code.co_name, "wait": self.blocked_wait(call, groups) if explain else None}
        place = frames[0].f_code, frames[0].f_lasti
        del stacks, frames
        # Gloo records no isend or irecv, and their wait() has no frame. Without this the rank would seem to wait for nobody.
        if calls_wait(*place) and self.has_just_transferred(groups):
            found.update(inside="wait", wait={"call": "isend or irecv", "ranks": list(range(self.size)), "transfer": True})
        return found

    def has_just_transferred(self, groups: list[Group]) -> bool:
        """Reports whether the last call of some Gloo group was a send or receive, which Gloo counts but does not record."""
        counts = {group.count() for group in groups if "gloo" in group.backends} - {0}
        return bool(counts and counts - {int(status["last_enqueued_collective"]) for status in self.status("gloo").values()})

    def groups(self) -> list[Group]:
        world = self.c10d._world
        default = world.default_pg
        if default is None:
            return []
        if (self.c10d.get_rank(), default.size()) != (self.rank, self.size):
            raise Unwatchable("PyTorch's ranks are not the job's own, as when a launcher such as torchrun starts them")
        groups = [Group(world, group, name) for group, name in list(world.pg_names.items()) if group in world.pg_group_ranks]
        if groups and not any(group.backends for group in groups):
            if any(group.joined for group in groups):
                raise Joined
            raise Unwatchable(f"the probe knows Gloo and NCCL, and the job's backend is {self.c10d.get_backend()}")
        blocking = os.environ.get("TORCH_NCCL_BLOCKING_WAIT", os.environ.get("NCCL_BLOCKING_WAIT", ""))
        if blocking.lower() in ("1", "y", "yes", "t", "true") and any("nccl" in group.backends for group in groups):
            raise Unwatchable("with TORCH_NCCL_BLOCKING_WAIT, PyTorch does not record which calls have ended")
        return [group for group in groups if group.backends]

    def recorder(self, backend: str, entries: bool) -> Any:
        return json.loads(getattr(sys.modules["torch"]._C._distributed_c10d, RECORDERS[backend])(entries, False))

    def status(self, backend: str) -> Any:
        return self.recorder(backend, False).get("pg_status", {})

    def check_recorders(self, group: Group, count: int) -> None:
        # NCCL's recorder hears of a group only in its first call. With two backends, the count does not say which has been called.
        if len(group.backends) > 1 or group.backends[0] in self.checked or (count < 2 and group.backends == ["nccl"]):
            return
        if not self.recorder(group.backends[0], False).get("pg_config"):
            raise Unwatchable(
                "PyTorch's flight recorder is off; see that the job sets neither TORCH_FR_BUFFER_SIZE nor TORCH_NCCL_TRACE_BUFFER_SIZE to 0"
            )
        self.checked.add(group.backends[0])

    def unfinished(self, backend: str) -> list[Any]:
        """Returns the entries of the calls that have not ended, oldest first."""
        status = self.status(backend)
        if backend not in self.pending or self.pending[backend][0] != status:
            # Calls can end out of order, so these two numbers may differ although none is left.
            busy = {int(pg) for pg, s in status.items() if s["last_enqueued_collective"] != s["last_completed_collective"]}
            entries: list[Any] = []
            for entry in self.recorder(backend, True).get("entries", []) if busy else []:
                if not entry["retired"] and entry["state"] != "completed":
                    entries += [entry] if entry["pg_id"] in busy else []
                elif backend == "nccl":  # the parts of a batch are never retired, only the batch after them
                    entries = [earlier for earlier in entries if earlier["pg_id"] != entry["pg_id"]]
            self.pending[backend] = status, entries
        return self.pending[backend][1]

    def recorded_wait(self, groups: list[Group]) -> dict[str, object] | None:
        named = {group.name: group for group in groups}
        for backend in sorted({backend for group in groups for backend in group.backends}):
            entries = [entry for entry in self.unfinished(backend) if entry["process_group"][0] in named]
            if not entries:
                continue
            entry = entries[0]
            group = named[entry["process_group"][0]]
            call = entry["profiling_name"].partition(":")[2].split(" ")[0].lstrip("_").replace("all_reduce_barrier", "barrier")
            wait: dict[str, object] = {"call": call, "group": group.key, "ranks": group.ranks, "number": entry["collective_seq_id"]}
            if call in ("send", "recv"):  # these are named like "nccl:recv 1<-0", with ranks of the group
                peers = (re.search(r"(?:->|<-)(\d+)", e["profiling_name"]) for e in entries if e["pg_id"] == entry["pg_id"])
                wait.update(transfer=True, ranks=sorted({group.ranks[int(peer[1])] for peer in peers if peer}))
            elif call in SAME_SIZE and entry["input_sizes"]:
                wait["data"] = f"{sum(math.prod(sizes) for sizes in entry['input_sizes'])} {entry['input_dtypes'][0]}"
            return wait
        return None

    def blocked_wait(self, frame: FrameType, groups: list[Group]) -> dict[str, object] | None:
        call, arguments = frame.f_code.co_name, frame.f_locals
        if call == "init_process_group":
            return {"call": call, "group": call, "ranks": list(range(self.size))}
        if call == "new_group":
            everyone = list(range(self.size))
            ranks = everyone if arguments.get("ranks") is None else sorted(int(rank) for rank in arguments["ranks"])
            splits = getattr(self.c10d._world.default_pg, "bound_device_id", None) is not None  # then ranks outside the group take part
            return {"call": call, "group": f"{call}/{hash(tuple(ranks))}", "ranks": everyone if splits else ranks}
        used = arguments.get("parent_pg") or arguments.get("group") or arguments.get("process_group") or self.c10d._world.default_pg
        group = next((group for group in groups if group.group is used), None)
        if group is None:
            return None
        wait: dict[str, object] = {"call": "DistributedDataParallel()" if call.startswith("_") else call, "group": group.key, "ranks": group.ranks}
        if call in ("send", "isend", "recv", "irecv"):
            end = "dst" if call.endswith("send") else "src"
            peer, peer_in_group = arguments.get(end), arguments.get("group_" + end)
            if peer is None and peer_in_group is not None:
                peer = group.ranks[peer_in_group]
            wait.update(transfer=True, ranks=group.ranks if peer is None else [int(peer)])
        return wait
