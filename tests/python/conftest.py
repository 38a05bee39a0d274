"""A node whose simulated driver is loaded as the real one would be."""

import os
import shutil
import time
from pathlib import Path

import pytest

WATTS = 250


class Node:
    def __init__(self, folder):
        self.library = folder / "libnvidia-ml.so.1"
        self.journal = folder / "journal"
        shutil.copy(os.environ["SIMULATOR"], self.library)
        self.journal.touch()
        self.show()

    def show(self, memory=4096, more="", pid=None):
        process = f"{{ pid = {pid or os.getpid()}, memory_bytes = {memory}, sm_percent = 60 }}"
        draft = self.library.with_name("draft")
        draft.write_text(
            f'journal = "journal"\n[[gpu]]\npower_milliwatts = {WATTS}000\n'
            f"process = [{process}]\n{more}"
        )
        draft.rename(f"{self.library}.toml")

    def await_call(self, part):
        until(lambda: part in self.journal.read_text())

    def await_no_sampler(self):
        pids = {line.split()[0] for line in self.journal.read_text().splitlines()}
        until(lambda: not any(Path(f"/proc/{pid}").exists() for pid in pids))


@pytest.fixture
def node(tmp_path, monkeypatch):
    node = Node(tmp_path)
    settings = {
        "LIBRARY": node.library,
        "RUN_DIR": tmp_path,
        "SYSFS": tmp_path,
        "INTERVAL": "100ms",
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"GPU_SAMPLER_{name}", str(value))
    for name in "GPU_SAMPLER_BINARY", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER":
        monkeypatch.delenv(name, raising=False)
    yield node
    node.await_no_sampler()


def until(holds):
    deadline = time.monotonic() + 60
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def measure(job, seconds):
    before = job.totals().sm_measured_seconds
    until(lambda: job.totals().sm_measured_seconds > before + seconds)
