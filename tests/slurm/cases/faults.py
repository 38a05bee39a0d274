"""The driver turns bad under running jobs."""

import ctypes
import os
import struct
import threading
import time

from check import case, require, same, until
from driver import LISTS
from job import Job
from node import ours, pids, read_proc

from .accounting import WIDE_RECORDS
from .control import switch_off


def strike(jobs, action):
    """Breaks the driver once the jobs are measured, and returns when they have met the fault."""
    nodes = jobs[0].nodes
    for job in jobs:
        job.await_usage()
    for node in nodes:
        node.driver.fail(LISTS, action)
    for job in jobs:
        for node in nodes:
            # sstat makes slurmstepd poll, and fails the case if slurmstepd does not answer.
            until(
                lambda job=job, node=node: job.usage() and node.log(),
                "the fault is not in syslog",
            )
    nodes[0].require_isolation()


def survive(node, action):
    node.start()
    jobs = [Job([node], "sbatch"), Job([node], "srun")]
    strike(jobs, action)
    for job in jobs:
        job.finish()
    node.require_clean()


@case(stock="slurmstepd dies")
def segfault(node):
    survive(node, '"segfault"')


@case(stock="slurmstepd dies")
def heap_corruption(node):
    survive(node, '"corrupt-heap"')


@case(stock="slurmstepd hangs")
def hang(node):
    survive(node, '"hang"')


def shrug_off(node, action):
    """For a fault that does not even end the sampler."""
    node.start()
    jobs = [Job([node], "sbatch"), Job([node], "srun")]
    for job in jobs:
        job.await_usage()
    node.driver.fail("nvmlDeviceGetCount*", action)
    before = len(node.driver.calls("GetCount"))

    def met_it_often():
        return len(node.driver.calls("GetCount")) > before + 3 * len(jobs)

    until(lambda: all(job.usage() for job in jobs) and met_it_often(), "polling stops")
    if node.proxied:
        node.require_isolation()
    for job in jobs:
        job.finish()
    node.require_clean()


@case(stock="slurmstepd dies")
def group_kill(node):
    shrug_off(node, "{ signal-group = 9 }")


@case(stock="foreign text in the job's output")
def output_flood(node):
    # More than a pipe holds.
    shrug_off(node, "{ flood = 100000 }")


@case(stock="slurmstepd dies|sstat is wrong", peer=True)
def two_nodes(node):
    """Slurm ticket 17355, and then a crash on both nodes."""
    node.start()
    nodes = [node, node.start_peer()]
    for each in nodes:
        each.driver.change(settings=WIDE_RECORDS)
    job = Job(nodes, "srun")
    strike([job], '"segfault"')
    job.finish()
    for each in nodes:
        each.require_clean()


@case(stock="slurmstepd dies")
def recovery(node):
    """One crash is one line in syslog, and so is the end of it."""
    node.start()
    job = Job([node], "srun")
    job.await_usage()
    node.driver.fail(
        "nvmlDeviceGetCount*",
        f'"segfault"\nafter = {len(node.driver.calls("GetCount")) + 2}\ntimes = 1',
    )
    until(lambda: job.usage() and len(node.log()) >= 2, "the fault is not in syslog")
    job.await_usage()
    job.finish()
    same(len(node.log()), 2, "noise in syslog")
    require("SIGSEGV" in node.log()[0], "syslog does not say why")


@case(stock="slurmstepd hangs")
def hang_in_init(node):
    node.start()
    node.driver.fail("nvmlInit*", '"hang"')
    job = Job([node], "srun")
    job.await_usage(0, 0)
    job.finish(0, 0)
    node.require_clean()


def stalled_file_system(folder):
    """Mounts a FUSE file system that takes requests and never answers, until this process ends.

    Not even SIGKILL ends a process whose request has been taken.
    """
    os.mkdir(folder)
    device = os.open("/dev/fuse", os.O_RDWR)
    options = f"fd={device},rootmode=40000,user_id=0,group_id=0,allow_other".encode()
    failed = ctypes.CDLL(None).mount(b"stalled", folder.encode(), b"fuse", 0, options)
    require(not failed, "cannot mount FUSE")
    request = struct.unpack_from("IIQ", os.read(device, 1 << 16))[2]
    os.write(device, struct.pack("IiQII16x", 40, 0, request, 7, 22))

    def take():
        while os.read(device, 1 << 16):
            pass

    threading.Thread(target=take, daemon=True).start()


@case(stock="slurmstepd hangs")
def unkillable(node):
    stalled_file_system("/run/stalled")
    node.start()
    job = Job([node], "srun")
    strike([job], '{ block-on = "/run/stalled/file" }')
    job.finish()
    require_stuck(node)


@case(stock=None)
def unkillable_in_init(node):
    """The job ends long before the deadline for starting the driver, and must not wait for it."""
    stalled_file_system("/run/stalled")
    node.start()
    node.driver.fail("nvmlInit*", '{ block-on = "/run/stalled/file" }')
    before = len(node.driver.calls("Init"))
    job = Job([node], "srun")
    until(lambda: len(node.driver.calls("Init")) > before, "the driver was not asked")
    job.await_usage(0, 0)
    began = time.monotonic()
    job.finish(0, 0)
    require_stuck(node)
    require(time.monotonic() - began < 30, "the step is held open")


@case(stock=None)
def unkillable_when_off(node):
    """The sampler sticks as it releases the driver, which is no fault of any sample."""
    stalled_file_system("/run/stalled")
    node.start()
    job = Job([node], "srun")
    job.await_usage()
    until(lambda: len(ours("serve")) == 2, "slurmd holds the driver")
    node.driver.fail("nvmlShutdown", '{ block-on = "/run/stalled/file" }')
    # The driver reads its scenario at a sample.
    node.driver.change(workers=[])
    job.await_usage(0, 0)
    switch_off()
    until(lambda: job.usage() and node.log("off"), "the switch is not in syslog")
    job.finish()
    require_stuck(node)


def require_stuck(node):
    node.await_state("idle")

    def is_stuck():
        return any(") D " in read_proc(pid, "stat") for pid in pids("gpu-sampler"))

    until(is_stuck, "the sampler could be killed after all")
