"""All steps of a node share one agent, and what it has learnt."""

import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path

from check import SLOWNESS, attempt, case, require, run, same, until
from crowd import SAMPLER, Crowd, status
from driver import LISTS
from job import MEMORY, USER, Job
from node import ours, pids

from .operations import start_recording

CROWD = 50
RESUMPTION = 15 * SLOWNESS


@case(stock=None, gpus=4)
def one_gpu_hangs(node):
    """A new step is measured sooner than it could find the bad GPU by itself."""
    node.start()
    node.driver.fail(LISTS, '"hang"\ngpu = 0')
    first = Crowd(node, 1, on=[1])
    first.await_memory()
    first.finish()
    for _ in range(3):
        crowd = Crowd(node, 3, on=[1, 2, 3])
        crowd.await_memory(8 * SLOWNESS)
        crowd.finish()


@case(stock="slurmstepd dies")
def brief_crash(node):
    node.start()
    job = Job([node], "srun")
    job.await_usage()
    node.driver.fail("nvml*", '"segfault"')

    def has_given_up():
        return job.usage() and any(row["state"] == "disabled" for row in status()["clients"])

    until(has_given_up, "the strikes are never spent")
    node.driver.change(faults="")
    repaired = time.time()
    until(lambda: job.usage() and not has_given_up(), "sampling does not resume", 20 * SLOWNESS)
    until(lambda: node.driver.journal.stat().st_mtime > repaired, "the driver is not asked")
    job.await_usage()
    job.finish()
    node.require_clean()


def loaders(node):
    return {pid for pid, _ in node.driver.calls("RunningProcesses")}


def require_resumption(node, crowd):
    """A change of figures gets through in time, and no poll on the way is held."""
    step, pid = next(iter(crowd.tasks().items()))
    gpu = 1 - next(gpu for gpu, worker in node.driver.workers if worker == int(pid))
    node.driver.change(workers=[(gpu, worker) for _, worker in node.driver.workers])

    def has_moved():
        began = time.monotonic()
        usage = run("sstat", "-nP", "--noconvert", "--format=tresusageintot", "-j", step)
        # A second for the poll, and the rest for sstat itself on a crowded machine.
        require(time.monotonic() - began < 3 * SLOWNESS, "a poll is held")
        return f"gpumem={(gpu + 1) << 30}" in usage

    until(has_moved, "sampling does not resume", RESUMPTION)
    until(lambda: len(ours("agent")) == 1, "there are several agents")


def upgrade(prefix):
    """As a package manager may do it: the program is missing for a moment."""
    program = prefix / "bin/gpu-sampler"
    before = ours("agent")
    program.unlink()
    for keeper in ours("serve")[:1]:
        os.kill(keeper, signal.SIGTERM)
    until(lambda: not ours("serve"), "the sampler stays")
    os.rename(shutil.copy(SAMPLER, program.with_name("draft")), program)
    until(lambda: ours("agent") not in (before, []), "the old agent stays", RESUMPTION)


@case(stock=None, alone=True)
def fifty_steps(node):
    prefix = Path(shutil.copytree("/opt/stage", "/opt/installed", symlinks=True))
    node.environment["LD_PRELOAD"] = node.environment["LD_PRELOAD"].replace("stage", "installed")
    Path("/var/records").mkdir()
    start_recording(node, "/var/records")
    crowd = Crowd(node, CROWD)
    crowd.await_memory()
    same((len(ours("agent")), len(loaders(node))), (1, 1), "there are several agents")
    node.require_isolation()

    def send(number, victims):
        return lambda: [os.kill(pid, number) for pid in victims()]

    for harm in (
        send(signal.SIGKILL, lambda: ours("agent")),
        send(signal.SIGTERM, lambda: ours("agent")),
        send(signal.SIGSTOP, lambda: ours("agent")),
        send(signal.SIGSTOP, lambda: ours("guard") + ours("agent")),
        send(signal.SIGKILL, lambda: ours("guard") + ours("agent")),
        lambda: upgrade(prefix),
    ):
        harm()
        require_resumption(node, crowd)
    crowd.finish()
    node.require_clean()
    records = [json.loads(file.read_text()) for file in Path("/var/records").iterdir()]
    peaks = [record["memory_peak_bytes"] for record in records if record["step_id"].isdigit()]
    same(peaks, [2 << 30] * CROWD, "a record is missing or wrong")


@case(stock=None)
def other_users(node):
    """A user tries each file of the agent's, before there is one and while it runs."""

    def as_user(script):
        return attempt("python3", "-c", f"import os, socket; {script}", **USER).stderr

    def require_no_access():
        os.chdir("/run")
        for script in (
            "socket.socket(socket.AF_UNIX).bind('gpu-sampler/planted')",
            "os.open('gpu-sampler/agent.lock', os.O_RDONLY | os.O_CREAT)",
            "os.open('gpu-sampler/agent-start.lock', os.O_RDONLY | os.O_CREAT)",
        ):
            require("PermissionError" in as_user(script), "a user gets in", script)
        same(attempt(SAMPLER, "agent", **USER).returncode, 2, "a user runs the agent")

    require("PermissionError" in as_user("os.mkdir('/run/gpu-sampler')"), "a user gets in")
    node.start()
    require_no_access()
    # The one lock that a user can take means nothing to the agent.
    holder = subprocess.Popen(["flock", "--no-fork", "/run/gpu-sampler", "sleep", "1h"], **USER)
    job = Job([node], "srun")
    job.await_usage()
    require_no_access()
    connect = "s = socket.socket(socket.AF_UNIX); s.connect('gpu-sampler/agent.socket')"
    require("PermissionError" in as_user(connect), "a user gets in")
    # Even if the socket were open to all, the agent would hang up on a user who sends a ping.
    os.chmod("gpu-sampler/agent.socket", 0o666)
    ping = f"{connect}; s.send(bytes([1, 0, 0, 0, 1, 1, 0, 0, 0, 4])); assert s.recv(9)"
    require("Error" in as_user(ping), "the agent answers a user")
    run("python3", "-c", f"import socket; {ping}")
    job.finish()
    holder.kill()


@case(stock=None)
def foreground_agent(node):
    """It takes over from one that a step has started, and the settings file applies to both."""
    Path("/var/records").mkdir()
    Path("/etc/gpu-sampler.conf").write_text("GPU_SAMPLER_REPORT_DIR=/var/records\n")
    start_recording(node, "")
    job = Job([node], "srun")
    job.await_usage()
    agent = subprocess.Popen([SAMPLER, "agent"])
    until(lambda: ours("agent") == [agent.pid] and not ours("guard"), "it does not take over")
    second = attempt(SAMPLER, "agent")
    require(second.returncode == 1 and str(agent.pid) in second.stderr, "two agents run", second)
    job.finish()
    until(lambda: pids("gpu-sampler") == [agent.pid], "the driver is not released")
    record = json.loads(Path(f"/var/records/{job.step}.{node.name}.json").read_text())
    same(record["memory_peak_bytes"], 2 * MEMORY, "the peak is wrong")
    agent.terminate()
    same(agent.wait(), 0, "the agent fails as it stops")

    os.chmod("/etc/gpu-sampler.conf", 0o666)
    require("is ignored" in attempt(SAMPLER, "status").stderr, "anyone can change the settings")
