#!/usr/bin/env python3
"""Checks an installed gpu-sampler against nvidia-smi on a real GPU, which it keeps busy for a
short time, or against rocm-smi on AMD's. It changes no setting. Exits 0 if it passed, 1 if it failed, 2 on wrong usage and 3 if
there is no GPU that it can use."""
# ruff: noqa: E402

import sys

# A cache beside the installed files would outlive the package.
sys.dont_write_bytecode = True

import argparse
import signal
import traceback
from pathlib import Path
from typing import Callable, List, Optional

import amd
import compare
import loops
import smi
from children import Trouble
from hooked import HookedJob
from report import Report, say
from tree import Tree, forget_settings
from trial import Trial

# Leaves time, within five minutes, to end every child.
LIMIT_SECONDS = 240


class NoGpu(Exception):
    """There is nothing to check on."""


class Stopped(Exception):
    """By a signal or the time limit."""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--prefix",
        type=Path,
        metavar="DIR",
        help="the installed tree (default: the one that holds this check, else the one on PATH)",
    )
    parser.add_argument(
        "--gpu", help="nvidia-smi's index or UUID of the GPU to load (default: the first free one)"
    )
    parser.add_argument(
        "--report",
        type=Path,
        metavar="FILE",
        default="gpu-sampler-hardware.json",
        help="where to write the report (default: %(default)s)",
    )
    options = parser.parse_args()
    try:
        tree, report = Tree(options.prefix), Report(options.report)
    except Trouble as trouble:
        parser.error(str(trouble))
    except OSError as error:
        parser.error(f"cannot use {error.filename}: {error.strerror}")

    forget_settings()
    for number in signal.SIGALRM, signal.SIGINT, signal.SIGTERM:
        signal.signal(number, stop)
    signal.alarm(LIMIT_SECONDS)
    stopped_by, failure = None, 1
    try:
        check(tree, options.gpu, report)
    except NoGpu as why:
        stopped_by, failure = f"no GPU to check on: {why}", 3
    except (Trouble, Stopped) as why:
        stopped_by = str(why)
    except Exception as error:
        report.attach("traceback", traceback.format_exc().splitlines())
        stopped_by = f"the check itself broke: {error!r}"
    signal.alarm(0)
    return 0 if report.finish(stopped_by) else failure


def check(tree: Tree, wanted: Optional[str], report: Report) -> None:
    version, sample = tree.version(), tree.sample()
    report.attach("version", version)
    report.attach("sample", sample)
    report.is_simulated = sample["source"] == "simulated"
    if {gpu["vendor"] for gpu in sample["gpus"] or []} == {"amd"}:
        amd.check(tree, report)
        return
    try:
        gpus = smi.gpus()
        report.attach("smi", [gpu._asdict() for gpu in gpus])
        gpu = first_free(smi.gpus("-i", wanted) if wanted else gpus)
    except Trouble as trouble:
        raise NoGpu(trouble) from None
    if not sample["gpus"]:
        raise Trouble(f"nvidia-smi sees a GPU, and {version} none: {compare.health(sample).ours}")
    say(f"{version} on {gpu.name}, driver {gpu.driver}{', simulated' * report.is_simulated}")
    say(f"Loading {gpu.uuid}")
    report.add(compare.identity(sample, gpus))
    parts: List[Callable[[], None]] = [
        Trial(tree, gpu.uuid, report).run,
        HookedJob(tree, gpu.uuid, report).run,
        lambda: loops.compare_window(tree, gpu.uuid, report),
        lambda: loops.time_launches(tree, gpu.uuid, report),
    ]
    # A GPU is rarely to be had, so a part that cannot go on does not cost the others.
    troubles = []
    for part in parts:
        try:
            part()
        except Trouble as trouble:
            troubles.append(str(trouble))
    if troubles:
        raise Trouble(". ".join(dict.fromkeys(troubles)))


def first_free(gpus: List[smi.Gpu]) -> smi.Gpu:
    """Somebody's job would spoil the figures, and the check would slow the job."""
    reasons = []
    for gpu in gpus:
        if gpu.has_mig:
            reasons.append(f"{gpu.uuid} is in MIG mode, which this check does not cover")
        elif smi.processes(gpu.uuid):
            reasons.append(f"{gpu.uuid} is in use")
        else:
            return gpu
    raise NoGpu("; ".join(reasons) or "nvidia-smi lists none")


def stop(number: int, _: object) -> None:
    late = f"it was not done after {LIMIT_SECONDS} s"
    raise Stopped(late if number == signal.SIGALRM else "it was interrupted")


if __name__ == "__main__":
    sys.exit(main())
