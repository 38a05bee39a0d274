"""A job is charged for what it held while it ran, and blamed only for idleness that was its own."""

import json
import subprocess
import time
from pathlib import Path

from check import SLOWNESS, case, require, run, same, until
from driver import LISTS
from job import USER, Job
from node import RECORDS

from .jobs import GIB, PROGRAM, WATTS, ended, near, record, start

# The driver learns of a job's work a little after its start, and Slurm counts in whole seconds.
SLACK = 2 * SLOWNESS
PAUSE = 8 * SLOWNESS


def busy_job(node, percent, *options, gpu=0):
    job = Job([node], "sbatch", "--partition=crowded", "--mem=8", *options, gpus=(gpu, None))
    set_load(job, percent)
    return job


def set_load(job, percent):
    (node,) = job.nodes
    node.driver.change(figures=node.driver.figures | {it.pid: (GIB, percent) for it in job.workers()})


def finish(job):
    """Its last record, which must have the length that sacct has."""
    job.finish(memory=None)
    found = ended(job.id)
    near(found["elapsed_seconds"], int(job.record("elapsedraw")[job.id][0]), 2, "the job's length")
    return found


def require_load(found, percent):
    """All its time after the set-up is measured, and is as idle as this load leaves it."""
    seconds = found["elapsed_seconds"] - found.get("setup_seconds", 0)
    idle = found["sm_measured_seconds"] - found["sm_seconds"]
    near(found["sm_measured_seconds"], seconds, SLACK, "the measured time")
    near(idle, seconds * (1 - percent / 100), SLACK, "the idle time")


@case(stock=None, hooks=True, gpus=1, gres="gpu:1,shard:8")
def blame_shards(node):
    start(node, "AutoDetect=nvml\nName=shard Count=8")
    began = time.monotonic()
    jobs = [busy_job(node, 25, "--gres=shard:2") for _ in range(4)]
    # A length of time is what is tested, here and below.
    time.sleep(PAUSE)
    records = [finish(job) for job in jobs]
    for found in records:
        near(found["gpu_seconds"], found["elapsed_seconds"] / 4, 0.01, "the GPU time")
        same(found["gpus"][0]["held_share"], 0.25, "the share is wrong")
        near(found["idle_gpu_seconds"], 0, SLACK / 4, "the idle time")
        require(found["coverage"] > 0.8, "too little is measured", found["problems"])
    total = sum(found["gpu_seconds"] for found in records)
    require(total <= time.monotonic() - began, "the jobs have more time than the clock")


@case(stock=None, hooks=True, gpus=1, gres="gpu:1,mps:100")
def blame_mps(node):
    start(node, "AutoDetect=nvml\nName=mps Count=100")
    job = busy_job(node, 30, "--gres=mps:30")
    time.sleep(PAUSE / 2)
    found = finish(job)
    near(found["gpu_seconds"], 0.3 * found["elapsed_seconds"], 0.01, "the GPU time")


def interrupted_job(node, stop, go_on):
    start(node)
    job = busy_job(node, 90)
    time.sleep(PAUSE / 2)
    run(*stop, job.id)
    set_load(job, 0)
    time.sleep(PAUSE)
    run(*go_on, job.id)
    set_load(job, 90)
    time.sleep(PAUSE / 2)
    return finish(job)


@case(stock=None, hooks=True)
def blame_suspended(node):
    found = interrupted_job(node, ["scontrol", "suspend"], ["scontrol", "resume"])
    require_load(found, 90)
    near(found["suspended_seconds"], PAUSE, SLACK, "the suspension")
    near(found["energy_joules"] / WATTS, found["elapsed_seconds"], SLACK, "the energy")


@case(stock=None, hooks=True)
def blame_stopped_by_its_user(node):
    found = interrupted_job(node, ["scancel", "-f", "-sSTOP"], ["scancel", "-f", "-sCONT"])
    seconds = found["elapsed_seconds"]
    require_load(found, 90 * (seconds - PAUSE) / seconds)
    near(found["suspended_seconds"], 0, 1, "the suspension")


def slow_site(hook, is_before):
    def check(node):
        lines = [f"{PROGRAM}-{hook}", f"/bin/sleep {PAUSE}"]
        script = Path("/usr/local/bin", hook)
        script.write_text("\n".join(["#!/bin/sh", *lines[:: -1 if is_before else 1], ""]))
        script.chmod(0o755)
        configuration = Path("/etc/slurm/slurm.conf")
        configuration.write_text(configuration.read_text().replace(lines[0], str(script)))
        start(node)
        job = busy_job(node, 90)
        time.sleep(PAUSE)
        found = finish(job)
        require_load(found, 90)
        near(found["setup_seconds"], PAUSE * (hook == "prolog"), 1.5 * SLACK, "the set-up")
        same(found["gpu_seconds"], found["elapsed_seconds"], "the GPU time is wrong")

    order = "before" if is_before else "after"
    case(stock=None, hooks=True, name=f"blame-slow-{hook}-{order}-ours")(check)


for hook in "prolog", "epilog":
    for is_before in True, False:
        slow_site(hook, is_before)


@case(stock=None, hooks=True)
def blame_while_sampling_is_off(node):
    start(node)
    job = busy_job(node, 90)
    record(job.id, lambda found: found["sm_seconds"], "nothing is measured")
    run(PROGRAM, "off")
    time.sleep(2 * PAUSE)
    found = finish(job)
    unknown = [found[key] for key in ("energy_joules", "energy_share_joules", "efficiency")]
    same(unknown, [None] * 3, "a part is given for the whole")
    metered = found["energy_coverage"] * found["elapsed_seconds"]
    near(found["energy_measured_joules"] / WATTS, metered, SLACK, "the measured energy")
    rows = json.loads(run(PROGRAM, "report", "--by=node", "--json"))["rows"]
    (row,) = [row for row in rows if row["node"] == node.name]
    require(row["energy_coverage"] < 0.5, "the report hides the gap", row)


@case(stock=None, hooks=True)
def blame_work_through_a_daemon(node):
    start(node)
    job = Job([node], "sbatch", gpus=(None, None))
    container = subprocess.Popen(["sleep", "1h"])
    node.driver.change(workers=[(0, container.pid)], figures={container.pid: (8 * GIB, 95)})
    time.sleep(PAUSE)
    found = finish(job)
    container.kill()
    require_load(found, 95)
    figures = [found["gpus"][0][key] for key in ("used", "memory_peak_bytes", "sm_method")]
    same(figures, [True, 8 * GIB, "device"], "the figures are wrong")


@case(stock=None, hooks=True, gpus=3, cgroups=("",))
def blame_for_a_detached_process(node):
    with open("/etc/gpu-sampler.conf", "a") as settings:
        settings.write("GPU_SAMPLER_STEP_RECORDS=1\n")
    start(node)
    jobs = [busy_job(node, 50, gpu=gpu) for gpu in range(3)]
    script = "setsid -f sh -c 'echo $$ >/tmp/pid; exec sleep 1h' >/dev/null 2>&1; sleep 1h"
    subprocess.Popen(["srun", f"--jobid={jobs[0].id}", "--overlap", "sh", "-c", script], **USER)
    pid = int(until(lambda: Path("/tmp/pid").exists() and Path("/tmp/pid").read_text(), "no pid"))
    node.driver.figures[pid] = (GIB, 40)
    node.driver.change(workers=[*node.driver.workers, (0, pid)])
    time.sleep(PAUSE / 2)
    run("scancel", "--signal=KILL", f"{jobs[0].id}.0")
    for job in jobs:
        job.release()
    records = [ended(job.id) for job in jobs]
    same(records[0]["memory_peak_bytes"], 2 * GIB, "the detached work is lost")
    for step in [f"{jobs[0].id}.0", *(job.step for job in jobs)]:
        file = RECORDS / f"{step}.{node.name}.json"
        until(file.exists, "a step has no record")
        records.append(json.loads(file.read_text()))
    own = records.pop(len(jobs))["problems"]
    require("Keep the work in the foreground" in str(own), "its user cannot act on the advice", own)
    # On a busy machine, a step may have a gap of its own.
    others = [[it for it in found["problems"] if it["kind"] != "gap"] for found in records]
    same(others, [[]] * 6, "a record has another's problem")


@case(stock=None)
def use_without_lists(node):
    """The second code says that the GPU is lost."""
    node.start()
    for code in 999, 15:
        node.driver.change(workers=[])
        node.driver.fail(LISTS, f"{{ return = {code} }}")
        job = Job([node], "srun")
        job.await_usage(memory=0)
        job.finish(memory=0)
