"""What users and admins do to a running job."""

import time

from check import CGROUP, SLOWNESS, WORKS, case, require, run, same, until
from driver import LISTS
from job import USER, Job
from node import cgroup, ours, read_proc

from .accounting import account

SWITCH = "/run/gpu-sampler/off"


def switch_off():
    run("install", "-D", "/dev/null", SWITCH)


def measured_job(node, *options):
    node.start()
    job = Job([node], "srun", *options)
    job.await_usage()
    return job


def resets_within_step():
    """Before 26.05, Slurm sets clocks by the step's count of GPUs, and resets by the node's."""
    return run("sinfo", "--version").split()[-1] >= "26.05"


def clock_changes(node):
    """Slurm 26.05 sets and resets two clocks of a GPU, of which this counts one."""

    def gpus(verb):
        calls = node.driver.calls(f"{verb}Applications") + node.driver.calls(f"{verb}GpuLocked")
        return [gpu for _, gpu in calls]

    return [gpus("DeviceSet"), gpus("DeviceReset")]


@case(stock=WORKS)
def gpu_freq(node):
    node.start()
    first = Job([node], "sbatch")
    second = Job([node], "srun", "--gpu-freq=low")
    second.await_usage()
    # The first job holds GPU 0. Where devices are confined, Slurm counts within the step.
    index = "0" if CGROUP else "1"
    same(clock_changes(node), [[index], []], "the wrong clocks are set")
    second.finish()
    same(clock_changes(node), [[index], [index if resets_within_step() else "1"]], "the wrong clocks are reset")
    first.finish(memory=None)
    node.require_clean()


@case(stock=WORKS)
def gpu_freq_short_steps(node):
    """Each step ends just after the clocks were set."""
    node.start()
    steps = 12 // SLOWNESS
    script = f"seq {steps} | xargs -I % srun --quiet --gres=gpu:1 --gpu-freq=low true 2>&1"
    job = ["salloc", "--quiet", "--gres=gpu:1", "--nodelist", node.name, "sh", "-c", script]
    same(run(*job, **USER), "", "foreign text in the job's output")
    same(clock_changes(node), [["0"] * steps] * 2, "the clocks are not reset")
    node.require_clean()
    same(node.log(), [], "noise in syslog")


@case(stock=None)
def gpu_freq_when_off(node):
    job = measured_job(node, "--gpu-freq=low")
    switch_off()
    until(lambda: job.usage() and not ours("serve"), "the sampler ignores the switch")
    job.finish()
    same(clock_changes(node), [["0"], ["0"]], "the clocks are not reset")
    node.require_clean()


@case(stock="slurmstepd dies")
def gpu_freq_when_disabled(node):
    job = measured_job(node, "--gpu-freq=low")
    node.driver.fail(LISTS, '"segfault"')
    until(lambda: job.usage() and node.log("disabled"), "sampling is never disabled")
    until(lambda: job.usage() == (0, 0), "old figures are served for ever")
    job.finish()
    same(clock_changes(node), [["0"], ["0"]], "the clocks are not reset")
    node.require_clean()


@case(stock=WORKS)
def scancel(node):
    job = measured_job(node)
    run("scancel", job.id)
    require(job.await_end()[0].startswith("CANCELLED"), "the job is not cancelled")
    node.require_clean()
    same(node.log(), [], "noise in syslog")


@case(stock=None)
def step_end(node):
    """A step ends between two samples, or while the driver starts."""
    # With a record, the sampler is asked between Slurm's polls too.
    settings = {"REPORT_DIR": "/tmp", "INTERVAL": "100ms", "START_TIMEOUT": "1h"}
    node.environment |= {f"GPU_SAMPLER_{name}": value for name, value in settings.items()}
    measured_job(node).finish()
    node.require_clean()
    node.driver.fail("nvmlInit*", '"hang"')
    before = len(node.driver.calls("Init"))
    job = Job([node], "sbatch")
    until(lambda: len(node.driver.calls("Init")) > before, "the driver was not asked")
    job.await_usage(0, 0)
    job.finish(0, 0)
    node.require_clean()
    same(node.log(), [], "noise in syslog")
    same(len(node.driver.calls("Init")), before + 1, "the sampler is replaced")


def undisturbed(node, job, samplers):
    """The same sampler goes on, with no strike, and a change of figures still gets through."""
    workers = node.driver.workers
    node.driver.change(workers=[])
    job.await_usage(0, 0)
    node.driver.change(workers=workers)
    job.await_usage()
    require(node.driver.calls("RunningProcesses")[-1][0] in samplers, "the sampler is replaced")
    job.finish()
    node.require_clean()
    same(node.log(), [], "noise in syslog")


def pollers(node):
    return {pid for pid, _ in node.driver.calls("RunningProcesses")}


@case(stock=WORKS)
def scancel_signal(node):
    job = measured_job(node)
    before = pollers(node)
    run("scancel", "--signal=USR1", job.id)
    until((job.folder / "signalled").exists, "the signal does not arrive")
    undisturbed(node, job, before)


@case(stock=WORKS)
def suspend(node):
    # The pause is what is tested: it outlasts the deadline for a sample.
    node.environment["GPU_SAMPLER_TIMEOUT"] = f"{2 * SLOWNESS}s"
    job = measured_job(node)
    before = pollers(node)
    run("scontrol", "suspend", job.id)
    worker = job.workers()[0].pid
    until(lambda: is_suspended(worker), "the job is not suspended")
    time.sleep(4 * SLOWNESS)
    run("scontrol", "resume", job.id)
    until(lambda: not is_suspended(worker), "the job is not resumed")
    undisturbed(node, job, before)


def is_suspended(pid):
    if CGROUP == "v2":
        return "frozen 1" in (cgroup(pid, "freezer") / "cgroup.events").read_text()
    if CGROUP == "v1":
        return "FROZEN" in (cgroup(pid, "freezer") / "freezer.state").read_text()
    return ") T " in read_proc(pid, "stat")


def outlive_slurmd(node, replace_slurmd):
    job = measured_job(node)
    before = pollers(node)
    replace_slurmd()
    until(lambda: node.starts() == 2, "slurmd does not come back")
    undisturbed(node, job, before)
    account(node)


# Before 23.11, slurmd does not start anew for this.
@case(stock=WORKS, alone=True, since="23.11")
def reconfigure(node):
    outlive_slurmd(node, lambda: run("scontrol", "reconfigure"))


@case(stock=WORKS)
def slurmd_restart(node):
    def restart():
        node.stop()
        node.launch()

    outlive_slurmd(node, restart)
