"""What happens to the agent, its folder and its settings costs no job its record."""

import ctypes
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from check import SLOWNESS, case, require, run, same, until
from driver import LIBRARY
from job import Job
from node import RECORDS, ours, read_proc

from .faults import stalled_file_system
from .jobs import PROGRAM, ended, record, require_slurms_time, start

RUN_DIR = Path("/run/gpu-sampler")
PTRACE_SEIZE, PTRACE_INTERRUPT, WALL = 0x4206, 0x4207, 0x40000000


def measured(job, seconds):
    """Waits until this many more seconds of the job are measured."""
    wanted = record(job.id)["sm_measured_seconds"] + seconds
    record(job.id, lambda found: found["sm_measured_seconds"] > wanted, "the job is not measured")


def start_with_small_run_folder(node):
    RUN_DIR.mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=1m,mode=755", "tmpfs", RUN_DIR)
    start(node)


def fill():
    with suppress(OSError), open(RUN_DIR / "filler", "ab", buffering=0) as filler:
        while filler.write(bytes(4096)):
            pass


def require_whole_records(*jobs):
    for job in jobs:
        found = ended(job.id)
        same(found["problems"], [], "the record is not whole")
        require_slurms_time(job, found)


@case(stock=None, hooks=True)
def full_run_folder(node):
    start_with_small_run_folder(node)
    first, second = (Job([node], "sbatch", gpus=(None, None)) for _ in range(2))
    measured(second, 2)
    fill()
    first.release()
    # Each file that the agent replaces frees a block, so one filling is not enough.
    until(lambda: fill() or node.state() == "mixed" or None, "the job never ends")
    first.finish(memory=None)
    (RUN_DIR / "filler").unlink()
    measured(second, 2)
    second.finish(memory=None)
    require_whole_records(first, second)
    node.require_clean()


@case(stock=None, hooks=True)
def jobs_start_in_a_full_run_folder(node):
    """The first of the two also has to start an agent, and ends before there is room again."""
    start_with_small_run_folder(node)
    Job([node], "sbatch", gpus=(None, None)).finish(memory=None)
    node.require_clean()
    fill()
    first = Job([node], "sbatch", gpus=(None, None))
    fill()
    second = Job([node], "sbatch", gpus=(None, None))
    until(lambda: ours("serve"), "no sampler starts")
    # A length of time is what is tested.
    time.sleep(4 * SLOWNESS)
    first.finish(memory=None)
    (RUN_DIR / "filler").unlink()
    measured(second, 2)
    second.finish(memory=None)
    require_whole_records(first, second)
    node.require_clean()


@case(stock=None, hooks=True)
def stuck_thread(node):
    start(node)
    job = Job([node], "sbatch", gpus=(0, 0))
    measured(job, 1)
    (agent,) = ours("agent")
    threads = os.listdir(f"/proc/{agent}/task")
    (thread,) = [int(it) for it in threads if read_proc(agent, f"task/{it}/comm") == "accounts\n"]
    ptrace = ctypes.CDLL(None).ptrace
    for request in PTRACE_SEIZE, PTRACE_INTERRUPT:
        same(ptrace(request, thread, None, None), 0, "the thread cannot be stopped")
    os.waitpid(thread, WALL)

    # A thread that is traced has to be reaped before its process can be.
    until(lambda: os.waitpid(thread, WALL | os.WNOHANG)[0], "the agent goes on")
    require(node.log("thread for accounts is stuck"), "syslog is not told")
    measured(job, 2)
    job.finish(memory=None)
    require_slurms_time(job, ended(job.id))


@case(stock=None, hooks=True)
def settings_reload(node):
    start(node)
    # Slurm 23.11 books only the last GPU.
    job = Job([node], "sbatch", gpus=(1, 1))
    job.await_usage(4 << 30, 30)
    measured(job, 1)
    other = Path("/opt/other/libnvidia-ml.so.1")
    other.parent.mkdir()
    shutil.copy(LIBRARY, other)
    Path(f"{other}.toml").symlink_to(node.driver.scenario)
    # The job keeps the folder that it began with.
    Path("/etc/gpu-sampler.conf").write_text(f"GPU_SAMPLER_LIBRARY={other}\n")

    def libraries():
        maps = "".join(read_proc(pid, "maps") for pid in ours("serve"))
        return {it for it in (other, LIBRARY) if str(it) in maps}

    until(lambda: libraries() == {other}, "the setting never applies")
    measured(job, 2)
    job.await_usage(4 << 30, 30)
    same(len(ours("agent") + ours("private-agent")), 1, "the node has two agents")
    job.finish(memory=None)
    Path("/etc/gpu-sampler.conf").write_text(f"GPU_SAMPLER_REPORT_DIR={RECORDS}\n")
    require_slurms_time(job, ended(job.id))


@case(stock=None, hooks=True)
def hung_state_folder(node):
    stalled_file_system("/run/stalled")
    with open("/etc/gpu-sampler.conf", "a") as settings:
        settings.write("GPU_SAMPLER_STATE_DIR=/run/stalled/state\n")
    start(node)
    for _ in range(3):
        run(PROGRAM, "health-check", "--no-drain")
    job = Job([node], "sbatch", gpus=(0, 0))
    measured(job, 3)
    until(lambda: len(ours("deliver")) == 1, "couriers pile up")
    job.finish(memory=None)
