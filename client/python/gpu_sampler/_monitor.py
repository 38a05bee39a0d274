"""A sampler in the background, and the jobs that it accounts for."""

from __future__ import annotations

import importlib.metadata
import json
import logging
import math
import os
import threading
import time
import weakref
from collections.abc import Iterable
from functools import cache
from typing import Union

from . import _native
from ._job import Job
from ._records import Sample

Option = Union[str, "os.PathLike[str]", float, bool, None]

_LOGGER = logging.getLogger("gpu_sampler")
# Without a handler, Python would print warnings into the job's output.
_LOGGER.addHandler(logging.NullHandler())
# The longest that a wait stays in native code, where Ctrl-C is not seen.
_GLANCE_MILLISECONDS = 50
_LOG_SECONDS = 1.0
# For this long after a monitor's start, a window waits for the driver to start.
_START_SECONDS = 2.0


class Monitor:
    """Samples in the background until it is closed. It is a context manager.

    The options are `interval`, `timeout` and `start_timeout` in seconds; `simulate`, `library`,
    `binary`, `run_dir` and `sysfs` as names or paths; and `disable` and `ignore_environment` as
    booleans. One that is not given is read from `GPU_SAMPLER_<NAME>`. A bad one is a ValueError.

    A forked child can read its copy, and gets no new samples from it.
    """

    def __init__(self, **options: Option) -> None:
        given = {name: _text(value) for name, value in options.items() if value is not None}
        if "fallback" in given:
            raise ValueError("fallback: Python has none. Run `gpu-sampler --once --fallback procfs`")
        is_named = os.environ.get("GPU_SAMPLER_BINARY") and not options.get("ignore_environment")
        if not is_named and (program := _own_program()):
            given.setdefault("binary", program)
        self._native = _native.Monitor(list(given.items()))
        self._seen = 0
        self._started = time.monotonic()
        self._closed = threading.Event()
        self._pid = os.getpid()
        arguments = (weakref.ref(self), self._closed)
        threading.Thread(target=_keep_logging, args=arguments, daemon=True).start()

    def latest(self) -> Sample | None:
        """The latest attempt, or None before the first has ended. Returns at once."""
        number, text, _ = self._native.wait(0, 0)
        return Sample(json.loads(text)) if number else None

    def wait(self, timeout: float | None = None) -> Sample:
        """Waits for an attempt that no earlier `wait` has returned.

        If no more can come, as after three crashes, it returns the last at once. After `timeout`
        seconds it raises TimeoutError. Other threads run meanwhile, and Ctrl-C interrupts it.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while True:
            number, text, goes_on = self._native.wait(self._seen, _GLANCE_MILLISECONDS)
            if number > self._seen or (number and not goes_on):
                self._seen = number
                _pass_on_log()
                return Sample(json.loads(text))
            if not goes_on or time.monotonic() >= deadline:
                raise TimeoutError("there is no new sample")

    def attach_tree(self, pid: int) -> Job:
        """Starts accounting for a process and its descendants."""
        return Job(self._native.attach_tree(pid), self)

    def attach_pids(self, pids: Iterable[int]) -> Job:
        """Starts accounting for these processes, and never for a later one with the same pid."""
        return Job(self._native.attach_pids(list(pids)), self)

    def attach_cgroup(self, folder: str | os.PathLike[str]) -> Job:
        """Starts accounting for the cgroup with this folder, and for its children."""
        return Job(self._native.attach_cgroup(os.fspath(folder)), self)

    def resume(self, checkpoint: bytes) -> Job:
        """Goes on with the job of a `Job.checkpoint`. A damaged one is a ValueError."""
        return Job(self._native.resume(checkpoint), self)

    def rearm(self) -> None:
        """Forgets every crash and hang, and resumes sampling."""
        self._native.rearm()

    def close(self) -> None:
        """Ends the sampler, within a second even while the driver hangs."""
        self._native.close()
        self._stop_logging()

    def _track(self, gpus: list[int | str] | None) -> Job:
        return Job(self._native.track(gpus), self)

    def _await_driver(self) -> None:
        while time.monotonic() < self._started + _START_SECONDS and not self._closed.is_set():
            number, _, goes_on = self._native.wait(0, _GLANCE_MILLISECONDS)
            if number or not goes_on:
                return

    def _close_in_background(self) -> None:
        self._native.close_in_background()
        self._stop_logging()

    def _stop_logging(self) -> None:
        # In a forked child, a thread that did not come along may hold the event's lock.
        if os.getpid() == self._pid:
            self._closed.set()
        _pass_on_log()

    def __enter__(self) -> Monitor:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _text(value: str | os.PathLike[str] | float | bool) -> str:
    if isinstance(value, bool):
        return str(int(value))
    return str(value) if isinstance(value, (int, float)) else os.fspath(value)


@cache
def _own_program() -> str | None:
    """The one that was installed with this package."""
    try:
        files = importlib.metadata.files("gpu-sampler") or []
    except importlib.metadata.PackageNotFoundError:
        files = []
    places = [str(file.locate()) for file in files if file.name == "gpu-sampler"]
    # `pip install --target` moves the program here, and does not record that.
    places.append(os.path.join(os.path.dirname(os.path.dirname(__file__)), "bin", "gpu-sampler"))
    return next(filter(os.path.isfile, places), None)


def _keep_logging(monitor: weakref.ref[Monitor], closed: threading.Event) -> None:
    while not closed.wait(_LOG_SECONDS) and monitor() is not None:
        _pass_on_log()


def _pass_on_log() -> None:
    for level, line in _native.take_log():
        _LOGGER.log(level, "%s", line)
