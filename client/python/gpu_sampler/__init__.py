"""Samples GPUs through a separate process, so that a driver cannot kill your program.

    gpu_sampler.sample().gpus

    with gpu_sampler.track() as job:    # this process and its descendants
        train()
    job.totals().memory_peak_bytes

A figure is right or it is None. Changes of state go to the logger `gpu_sampler`.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from ._monitor import Job, Monitor, Option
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
    "sample",
    "track",
]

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
def track(**options: Option) -> Iterator[Job]:
    """Accounts for this process and its descendants during a `with` block.

    The options are those of `Monitor`. Leaving the block waits at most 0.2 s, for a last reading
    of the energy. No fault of the driver's is an exception: the totals' `coverage` falls, and their
    `problems` say why.
    """
    with _monitor(options) as monitor:
        job = monitor.attach_tree(os.getpid())
        try:
            yield job
        finally:
            job.finish()


@contextmanager
def _monitor(options: dict[str, Option]) -> Iterator[Monitor]:
    """One whose end nobody waits for, so that a hung driver holds up no Ctrl-C and no exit."""
    monitor = Monitor(**options)
    try:
        yield monitor
    finally:
        monitor._close_in_background()
