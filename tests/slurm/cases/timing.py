"""Measurements for tests/bench."""

import subprocess
import time
from pathlib import Path

from check import WORKS, case, run, same, until
from job import USER, figures

GPUS, PIDS, ROUNDS = 8, 64, 9
MEMORY = 1 << 30
# Longer than the proxy keeps a snapshot, so that each call takes a new sample.
REST = 1.2


def start_step(node):
    """Returns the step and all of its pids."""
    script = f"for _ in $(seq {PIDS - 1}); do sleep 1h & echo $!; done; echo $$; wait"
    command = ["srun", "--quiet", f"--gres=gpu:{GPUS}", "--nodelist", node.name, "-J", node.name]
    srun = subprocess.Popen([*command, "sh", "-c", script], stdout=subprocess.PIPE, **USER)
    pids = [int(srun.stdout.readline()) for _ in range(PIDS)]
    return run("squeue", "--noheader", "--format=%i.0", "--name", node.name), pids


def slow_driver(pids):
    text = ""
    for gpu in range(GPUS):
        text += "[[gpu]]\n"
        for pid in pids[gpu::GPUS]:
            text += f"[[gpu.process]]\npid = {pid}\nmemory_bytes = {MEMORY}\nsm_percent = 1\n"
    return text + '[[fault]]\ncall = "nvmlDevice*"\naction = { delay-us = 500 }\n'


@case(stock=WORKS, gpus=GPUS, on_request=True)
def sstat_time(node):
    """Leaves how long each call took in the file `microseconds`."""
    settings = Path("/etc/slurm/slurm.conf")
    settings.write_text(settings.read_text().replace("=task=1\n", "=task=30\n"))
    node.driver.write(slow_driver([]))
    node.start()
    step, pids = start_step(node)
    node.driver.write(slow_driver(pids))

    def usage():
        return figures(run("sstat", "-nP", "--noconvert", "--format=tresusageintot", "-j", step))

    wanted = (PIDS * MEMORY, PIDS)
    until(lambda: usage() == wanted, "sstat is wrong")
    lines = []
    for _ in range(ROUNDS):
        time.sleep(REST)
        began = time.monotonic()
        found = usage()
        lines.append(f"{(time.monotonic() - began) * 1e6:.0f}\n")
        same(found, wanted, "sstat is wrong")
    (node.folder / "microseconds").write_text("".join(lines))


@case(stock=WORKS, on_request=True)
def step_time(node):
    """Leaves two lines for each step in `microseconds`: until its task runs, and after it ends."""
    node.environment["GPU_SAMPLER_REPORT_DIR"] = "/tmp"
    node.start()
    # Long enough for Slurm to poll in between.
    task = "echo $EPOCHREALTIME; sleep 1.7; echo $EPOCHREALTIME"
    step = f"echo $EPOCHREALTIME; srun --quiet bash -c '{task}'; echo $EPOCHREALTIME"
    job = ["salloc", "--quiet", "--gres=gpu:1", "--nodelist", node.name, "bash", "-c"]
    text = run(*job, f"for _ in $(seq {2 * ROUNDS + 1}); do {step}; done", timeout=300, **USER)
    times = [int(line.replace(".", "")) for line in text.split()]
    spans = [later - earlier for earlier, later in zip(times[::2], times[1::2])]
    (node.folder / "microseconds").write_text("".join(f"{span}\n" for span in spans))
