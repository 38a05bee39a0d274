"""slurmd finds the node's GPUs."""

import os
import re
from pathlib import Path

from check import SLOWNESS, WORKS, attempt, case, require, run, same, until
from job import USER, Job
from node import pids

from .control import switch_off

DRIVER_NOT_LOADED, VERSION_MISMATCH = "{ return = 9 }", "{ return = 18 }"


def description(done):
    require(done.returncode == 0, "slurmd crashes", done)
    return re.sub(r"UpTime=\S+", "", done.stdout + done.stderr)


def describe_alike(node, *wanted):
    texts = ""
    for option in "-C", "-G":
        direct = description(attempt("slurmd", option))
        before = len(node.driver.calls("Init"))
        same(description(node.command("slurmd", option)), direct, f"slurmd {option} differs")
        require(len(node.driver.calls("Init")) > before, "the driver was not asked")
        texts += direct
    require(all(part in texts for part in wanted), "the GPUs are not found", texts)


@case(stock=None)
def same_discovery(node):
    describe_alike(node, "Gres=gpu:simulated_h100:2", "Links=-1,1", "File=/dev/nvidia1")


@case(stock=None)
def same_mig_discovery(node):
    node.driver.use_mig()
    describe_alike(node, "h100_1g.10gb", "nvidia-cap4")


def describe(node):
    done = node.command("slurmd", "-C")
    require(done.returncode == 0 and "CPUs=" in done.stdout, "slurmd -C crashes", done)
    return done.stdout


# Stock closes the library twice. Whether that crashes depends on the heap.
@case(stock=f"{WORKS}|slurmd -C crashes")
def no_gpus(node):
    node.driver.change(gpus=0, settings="gpu = []")
    require("Gres=" not in describe(node), "a GPU is made up")
    require(node.driver.calls("GetCount"), "the driver was not asked")


@case(stock="slurmd -C crashes")
def crash_in_init(node):
    node.driver.fail("nvmlInit*", '"segfault"')
    require("Gres=" not in describe(node), "a GPU is made up")
    require(node.driver.calls("Init"), "the driver was not asked")


@case(stock="slurmd -C crashes")
def crash_at_unload(node):
    node.driver.fail("unload", '"segfault"')
    node.driver.change(faults=node.driver.faults + '[[fault]]\ncall = "nvmlShutdown"\naction = "segfault"')
    require("Gres=gpu:simulated_h100:2" in describe(node), "the GPUs are not found")


def refuse_gpu_jobs(node):
    node.launch()
    node.await_state("inval")
    job = ["srun", "--immediate=1", "--gres=gpu:1", "--nodelist", node.name, "echo", "ran"]
    same(attempt(*job, **USER).stdout, "", "a GPU job runs")


@case(stock=WORKS)
def driver_not_loaded(node):
    node.driver.fail("nvmlInit*", DRIVER_NOT_LOADED)
    refuse_gpu_jobs(node)


@case(stock="slurmd exits")
def driver_crashes_slurmd(node):
    node.driver.fail("nvmlInit*", '"segfault"')
    refuse_gpu_jobs(node)


@case(stock="slurmd holds the driver")
def idle_slurmd(node):
    node.start()
    callers = {pid for pid, _ in node.driver.calls("Init")}
    require(callers, "the driver was not asked")

    def released():
        return not pids("gpu-sampler") and not any(Path(f"/proc/{p}").exists() for p in callers)

    until(released, "slurmd holds the driver", 10 * SLOWNESS)


@case(stock=None)
def off_switch(node):
    switch_off()
    node.start()
    job = Job([node], "srun")
    until(lambda: job.usage() == (0, 0) and node.log(job.label), "the switch is not in syslog")
    same(node.driver.calls("RunningProcesses"), [], "the switch is ignored")
    os.remove("/run/gpu-sampler/off")
    job.await_usage()
    job.finish()
    node.require_clean()
