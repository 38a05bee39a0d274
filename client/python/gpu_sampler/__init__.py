"""Samples GPUs through a separate process, so that a driver cannot kill your program.

    gpu_sampler.sample().gpus

    with gpu_sampler.track() as job:    # this process and its descendants
        train()
    job.totals().memory_peak_bytes

A figure is right or it is None. Changes of state go to the logger `gpu_sampler`.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from . import _native
from ._job import Job, Window
from ._monitor import Monitor, Option
from ._records import Driver, Gpu, GpuTotals, Problem, Process, Sample, Sampler, Slice, Totals

__all__ = [
    "Driver",
    "Gpu",
    "GpuTotals",
    "Job",
    "Monitor",
    "Problem",
    "Process",
    "Sample",
    "Sampler",
    "Slice",
    "Totals",
    "Window",
    "sample",
    "track",
]

__version__: str = _native.VERSION

# A fault of one GPU costs an attempt, and the next has the other GPUs.
_MOST_ATTEMPTS = 3


def sample(**options: Option) -> Sample:
    """Takes one sample of every GPU. The options are those of `Monitor`.

    If the driver is missing, crashes or hangs, `gpus` is None and `problems` says why. Each call
    starts the driver anew, so use a `Monitor` in a loop.
    """
    with _monitor({"interval": 0.1, **options}) as monitor:
        latest = monitor.wait()
        for _ in range(_MOST_ATTEMPTS - 1):
            if latest.gpus is not None or latest.problems[0].gpu_index is None:
                break
            latest = monitor.wait()
        return latest


@contextmanager
def track(*, gpus: Iterable[int | str] | None = None, **options: Option) -> Iterator[Job]:
    """Accounts for this process and its descendants during a `with` block.

    It counts the GPUs that the process can see, or only `gpus`: UUIDs, or places among the visible
    GPUs, as in `cuda:0`.

    The options are those of `Monitor`. Leaving the block waits at most 0.2 s, for a last reading
    of the energy. No fault of the driver's is an exception: the totals' `coverage` falls, and their
    `problems` say why.
    """
    chosen = None if gpus is None else _checked(gpus)
    with _monitor(options) as monitor:
        job = monitor._track(chosen)
        try:
            yield job
        finally:
            job.finish()


def _checked(gpus: Iterable[int | str]) -> list[int | str]:
    if isinstance(gpus, str) or not isinstance(gpus, Iterable):
        raise TypeError(f"gpus: give a list, such as [0, 1], and not {gpus!r}")
    chosen = [_choice(gpu) for gpu in gpus]
    if not chosen or any(gpu == "" or (isinstance(gpu, int) and gpu < 0) for gpu in chosen):
        raise ValueError(f"gpus: give one or more UUIDs, or indexes from 0, and not {chosen!r}")
    return chosen


def _choice(gpu: int | str) -> int | str:
    """An index may come as text, as from LOCAL_RANK."""
    if isinstance(gpu, str):
        name = gpu.strip().removeprefix("cuda:")
        return int(name) if name.isdecimal() else name
    return operator.index(gpu)


@contextmanager
def _monitor(options: dict[str, Option]) -> Iterator[Monitor]:
    """One whose end nobody waits for, so that a hung driver holds up no Ctrl-C and no exit."""
    monitor = Monitor(**options)
    try:
        yield monitor
    finally:
        monitor._close_in_background()
