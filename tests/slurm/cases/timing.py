"""Measurements for tests/bench. Each leaves lists of numbers in `figures.json`."""

import json
import re
import subprocess
import time
from pathlib import Path

from check import WORKS, case, run, same, until
from job import USER, figures
from node import pids, read_proc

from .sites import hide_hooks

GPUS, ROUNDS = 8, 9
MEMORY = 1 << 30
# Slurm's default.
POLL_SECONDS = 30
# Longer than the agent keeps a sample for polls.
REST = 1.2
SLOW = '[[fault]]\ncall = "nvmlDevice*"\naction = { delay-us = 500 }\n'
NEEDS = {"stock": WORKS, "gpus": GPUS, "hooks": True, "on_request": True}


def start(node, poll_seconds=POLL_SECONDS):
    settings = Path("/etc/slurm/slurm.conf")
    settings.write_text(settings.read_text().replace("=task=1\n", f"=task={poll_seconds}\n"))
    if not node.proxied:
        hide_hooks()
    node.driver.write(busy_gpus([]))
    node.start()


def leave(node, **measures):
    (node.folder / "figures.json").write_text(json.dumps(measures))


def start_step(node, name, gpus, processes):
    """Returns the step and all of its pids."""
    script = f"for _ in $(seq {processes - 1}); do sleep 1h & echo $!; done; echo $$; wait"
    name = f"{node.name}-{name}"
    command = ["srun", "--quiet", f"--gres=gpu:{gpus}", "--partition=crowded", "--mem=64"]
    command += ["--nodelist", node.name, "-J", name, "sh", "-c", script]
    srun = subprocess.Popen(command, stdout=subprocess.PIPE, **USER)
    started = [int(srun.stdout.readline()) for _ in range(processes)]
    return run("squeue", "--noheader", "--format=%i.0", "--name", name), started


def busy_gpus(pids_by_gpu):
    text = ""
    for gpu in range(GPUS):
        text += "[[gpu]]\n"
        for pid in pids_by_gpu[gpu] if pids_by_gpu else []:
            text += f"[[gpu.process]]\npid = {pid}\nmemory_bytes = {MEMORY}\nsm_percent = 1\n"
    return text


def daemons():
    return [*pids("slurmd"), *pids("slurmstepd"), *pids("gpu-sampler")]


def processor_milliseconds():
    threads = (path for pid in daemons() for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e6


def proportional_mebibytes():
    sizes = (re.search(r"Pss: +(\d+)", read_proc(pid, "smaps_rollup")) for pid in daemons())
    return sum(int(size[1]) for size in sizes if size) / 1024


def load(node, processes):
    """A job on each GPU, with so many processes."""
    start(node)
    steps = [start_step(node, number, 1, processes)[1] for number in range(GPUS)]
    node.driver.write(f'journal = "{node.driver.journal}"\n' + busy_gpus(steps))
    # Each step has polled once by then, and the window holds exactly two polls of each.
    time.sleep(POLL_SECONDS + 5)
    window = 2 * POLL_SECONDS
    calls, milliseconds = len(node.driver.calls("nvml")), processor_milliseconds()
    time.sleep(window)
    leave(
        node,
        processor=[(processor_milliseconds() - milliseconds) / window],
        calls=[(len(node.driver.calls("nvml")) - calls) / window],
        memory=[proportional_mebibytes()],
    )


@case(**NEEDS)
def bench_light_node(node):
    load(node, 2)


@case(**NEEDS)
def bench_busy_node(node):
    load(node, 32)


@case(**NEEDS)
def bench_poll(node):
    start(node)
    step, started = start_step(node, "poll", GPUS, 64)
    node.driver.write(busy_gpus([started[gpu::GPUS] for gpu in range(GPUS)]) + SLOW)

    def usage():
        return figures(run("sstat", "-nP", "--noconvert", "--format=tresusageintot", "-j", step))

    wanted = (len(started) * MEMORY, len(started))
    until(lambda: usage() == wanted, "sstat is wrong")
    milliseconds = []
    for _ in range(ROUNDS):
        time.sleep(REST)
        began = time.monotonic()
        found = usage()
        milliseconds.append((time.monotonic() - began) * 1e3)
        same(found, wanted, "sstat is wrong")
    leave(node, poll=milliseconds)


@case(**NEEDS)
def bench_step(node):
    """The time from `srun` until its task runs, and from the task's end until `srun` returns."""
    start(node, poll_seconds=1)
    # Long enough for Slurm to poll in between.
    task = "echo $EPOCHREALTIME; sleep 1.7; echo $EPOCHREALTIME"
    step = f"echo $EPOCHREALTIME; srun --quiet bash -c '{task}'; echo $EPOCHREALTIME"
    job = ["salloc", "--quiet", "--gres=gpu:1", "--nodelist", node.name, "bash", "-c"]
    text = run(*job, f"for _ in $(seq {2 * ROUNDS + 1}); do {step}; done", timeout=300, **USER)
    times = [float(line) for line in text.split()]
    spans = [(later - earlier) * 1e3 for earlier, later in zip(times[::2], times[1::2])]
    leave(node, start=spans[::2], end=spans[1::2])
