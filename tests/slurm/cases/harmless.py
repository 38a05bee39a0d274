"""With a healthy driver, Slurm does just what it would do without us."""

import subprocess
import time
from pathlib import Path

from check import CGROUP, SLOWNESS, WORKS, attempt, case, require, run, same, until
from crowd import SAMPLER, Crowd
from driver import LIBRARY
from job import USER, Job
from node import pids, read_proc

from .control import clock_changes
from .loading import LOADER
from .operations import start_recording

# Slurm looks at a step's cgroup again after 1, 3, 7 and 15 s.
LATE = 10 if CGROUP else 3
TAKE_TURNS = "{ turn-us = 2000 }"


def shepherds():
    return [pid for pid in pids("slurmstepd") if "infinity" not in read_proc(pid, "cmdline")]


def require_prompt_end(node, *command):
    """Runs a job whose last act is to touch a file."""
    ended = Path("/tmp/ended")
    ended.unlink(missing_ok=True)
    place = ["--quiet", "--gres=gpu:1", "--output=/dev/null", "--nodelist", node.name]
    launcher = subprocess.Popen([command[0], *place, *command[1:]], **USER)
    until(ended.exists, "the job does not start")
    until(lambda: not shepherds(), "a step ends late", LATE)
    same(launcher.wait(), 0, "the job fails")


@case(stock=WORKS)
def step_ends_on_time(node):
    node.start()
    for options in [], ["--gpu-freq=low"]:
        for seconds in 4, 0:
            require_prompt_end(node, "srun", *options, "sh", "-c", f"sleep {seconds}; >/tmp/ended")
    node.require_clean()


@case(stock=WORKS)
def short_batch_jobs(node):
    node.start()
    for tenths in range(10):
        require_prompt_end(node, "sbatch", f"--wrap=sleep {tenths % 2 * 2}.{tenths}; >/tmp/ended")
    node.require_clean()


@case(stock=None)
def outside_every_job(node):
    start_recording(node, "/tmp")
    jobs = [Job([node], "sbatch"), Job([node], "srun", "--gpu-freq=low")]
    for job in jobs:
        job.await_usage()
    require(pids("gpu-sampler"), "nothing of ours runs")
    node.require_isolation()
    for job in jobs:
        job.finish()
    node.require_clean()


@case(stock=None, gpus=8)
def busy_node(node):
    start_recording(node, "/tmp")
    node.driver.fail("nvmlDevice*", TAKE_TURNS)
    crowd = Crowd(node, 16, on=range(7))
    crowd.await_memory()
    check = attempt(f"{SAMPLER}-health-check", "--no-drain", timeout=60)
    same((check.returncode, check.stdout), (0, ""), "the health check fails")
    found = node.command("slurmd", "-G")
    same((found.stdout + found.stderr).count("File=/dev/nvidia"), 8, "GPUs are not found")
    began = time.monotonic()
    run("srun", "--gres=gpu:1", "--gpu-freq=low", "--nodelist", node.name, "true", **USER)
    require(time.monotonic() - began < 20 * SLOWNESS, "--gpu-freq is slow")
    until(lambda: all(clock_changes(node)), "the clocks are not reset")
    crowd.finish()
    node.require_clean()


def calls_in_a_sample(node, steps):
    """The driver calls that are made in the time of ten samples for one step."""
    crowd = Crowd(node, steps, on=range(8))
    crowd.await_memory()
    before = len(node.driver.calls(""))
    # A rate is what is tested.
    time.sleep(10)
    calls = len(node.driver.calls("")) - before
    crowd.finish()
    return calls


@case(stock=None, gpus=8)
def shared_load(node):
    start_recording(node, "/tmp")
    few, many = calls_in_a_sample(node, 1), calls_in_a_sample(node, 24)
    # Twice, because an idle GPU takes fewer calls and a busy machine drops samples.
    require(0 < many < 2 * few, "each step loads the driver", few, many)


def write_script(path, text):
    Path(path).write_text(text)
    Path(path).chmod(0o755)


def require_real_library_in(name):
    seen = Path(f"/tmp/{name}.out")
    found = until(lambda: seen.exists() and seen.read_text(), f"the {name} does not run")
    same(set(found.split()), {str(LIBRARY)}, f"the {name} loads the proxy")


@case(stock=WORKS)
def container_runtime(node):
    write_script("/run/probe", f"#!/usr/bin/python3 -S\n{LOADER}")
    write_script("/run/runtime", "#!/bin/sh\n/run/probe >>/tmp/runtime.out\n")
    others = "".join(f'RunTime{verb}="/bin/true"\n' for verb in ("Query", "Kill", "Delete"))
    Path("/etc/slurm/oci.conf").write_text(f'RunTimeRun="/run/runtime"\n{others}')
    Path("/tmp/bundle/rootfs").mkdir(parents=True)
    Path("/tmp/bundle/config.json").write_text('{"root": {"path": "rootfs"}, "process": {}}')
    node.start()
    place = ["--gres=gpu:1", "--nodelist", node.name]
    run("srun", *place, "--container=/tmp/bundle", "true", **USER)
    require_real_library_in("runtime")


@case(stock=WORKS)
def node_features_helper(node):
    write_script("/run/probe", f"#!/usr/bin/python3 -S\n{LOADER}")
    write_script("/run/helper", "#!/bin/sh\n/run/probe >>/tmp/helper.out\necho whole\n")
    Path("/etc/slurm/helpers.conf").write_text("Feature=whole,sliced Helper=/run/helper\n")
    node.configure(NodeFeaturesPlugins="node_features/helpers")
    node.launch()
    require_real_library_in("helper")
