"""Runs a function as several ranks, each a fork of the test's process. That spares each the seconds that importing PyTorch takes."""

import multiprocessing
import os
import time
from pathlib import Path
from urllib.parse import quote

TIMEOUT = 120


def run_ranks(size, function, exit_codes=None, method="fork"):
    processes = [multiprocessing.get_context(method).Process(target=function, args=(rank,)) for rank in range(size)]
    deadline = time.monotonic() + TIMEOUT
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(max(0, deadline - time.monotonic()))
        assert [process.exitcode for process in processes] == (exit_codes or [0] * size)
    finally:
        for process in processes:
            if process.is_alive():
                process.kill()
                process.join()


def wait_for(condition):
    deadline = time.monotonic() + TIMEOUT
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class FolderStore:
    def __init__(self, folder):
        self.folder = Path(folder)

    def _path(self, key):
        return self.folder / quote(key, safe="")

    def set(self, key, value):
        partial = self._path(f"{key}.{os.getpid()}")
        partial.write_text(value)
        partial.rename(self._path(key))

    def check(self, keys):
        return all(self._path(key).exists() for key in keys)

    def get(self, key):
        return self._path(key).read_bytes()
