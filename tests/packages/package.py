"""The life of the .deb on a node. slurm.sh adds this to the cluster's cases."""

import os
import re
import signal
import sys
from pathlib import Path

import node as nodes
from check import attempt, case, require, run, same, until
from driver import LIBRARY
from job import Job
from node import CONFINED, nvml_libraries, pids, read_proc

from .accounting import account
from .faults import strike
from .loading import LOADER

HERE = Path(__file__).parent
PROXY = "/usr/lib/gpu-sampler/proxy"
RUN_DIR = Path("/run/gpu-sampler")
# Rewritten by any package, so only their contents count.
REWRITTEN = "/etc/ld.so.cache", "/var/lib/dpkg/status"
BOOKKEEPING = re.compile(r"/var/lib/dpkg/(status-old|lock|triggers/(Lock|Unincorp)|info/format)")


def snapshot():
    """Each folder, and each file with its size and time, where a package could leave a trace."""
    files = ["(", "-type", "d", "-printf", r"%p %m\n", "-o", "-printf", r"%p %m %s %T@ %l\n", ")"]
    lines = run("find", "/etc", "/usr", "/var/lib/dpkg", *files).splitlines()
    found = {line for line in lines if not (line.startswith(REWRITTEN) or BOOKKEEPING.match(line))}
    found |= set(run("md5sum", *REWRITTEN).splitlines())
    return found | set(run("find", "/run", "/var", "-name", "*gpu?sampler*").splitlines())


def require_no_trace(before):
    same(sorted(snapshot() ^ before), [], "the package leaves a trace")


def install(name):
    run("dpkg", "--install", HERE / name)
    same(run(sys.executable, "-c", LOADER), str(LIBRARY), "the package shadows NVML")


def poller(node, job):
    """The worker that samples for the only running job."""
    before = len(node.driver.calls("RunningProcesses"))
    calls = until(
        lambda: job.usage() and node.driver.calls("RunningProcesses")[before:], "nothing samples"
    )
    return calls[-1][0]


def kill_worker(node, job):
    worker = poller(node, job)
    require(worker in pids("gpu-sampler"), "Slurm calls the driver")
    os.kill(worker, signal.SIGKILL)
    return worker


def protects(node):
    """Without the proxy, this fault ends slurmstepd."""
    job = Job([node], "sbatch")
    strike([job], '"segfault"')
    job.finish()
    node.driver.change(faults="")


def upgrade_and_remove(node):
    job = Job([node], "srun")
    job.await_usage()
    install("new.deb")
    require("(deleted)" in read_proc(*job.shepherds(), "maps"), "the proxy is not replaced")
    job.await_usage()
    # The old proxy now has to start the new program.
    old = kill_worker(node, job)
    until(lambda: poller(node, job) != old, "no new sampler starts")
    job.await_usage()
    later = Job([node], "sbatch")
    later.await_usage()
    node.require_isolation()
    later.finish()

    print(run("dpkg", "--remove", "gpu-sampler"))
    job.await_usage()
    # Now there is no program to start. The job keeps the peaks that it has.
    kill_worker(node, job)
    until(lambda: job.usage() and node.log("GPU_SAMPLER_BINARY"), "syslog does not say why")
    # slurmd still preloads files that are gone, so its new steps load the driver.
    later = Job([node], "sbatch")
    later.await_usage()
    same(nvml_libraries(*later.shepherds()), {"driver"}, "a new step has no driver")
    later.finish()
    return job


def live_through(node, protect, restart):
    nodes.PROXY = PROXY
    restart()
    node.await_state("idle")
    run("ldconfig")
    before = snapshot()
    protect()
    node.await_state("idle")
    account(node)
    protects(node)

    job = upgrade_and_remove(node)
    restart()
    job.finish()
    node.require_clean()
    same(nvml_libraries(*pids("slurmd")), {"driver"}, "slurmd keeps the proxy")
    require_no_trace(before)


@case(stock=None)
def package(node):
    def restart(**environment):
        if node.slurmd:
            node.slurmd.terminate()
            same(node.slurmd.wait(), 0, "slurmd crashes as it stops")
        starts = node.starts()
        node.environment = environment
        node.launch()
        until(lambda: node.starts() > starts, "slurmd does not start")

    def protect():
        install("old.deb")
        restart(LD_PRELOAD=f"{PROXY}/libnvidia-ml.so.1:{PROXY}/libnvidia-ml.so")

    (node.folder / "slurmd.log").touch()
    live_through(node, protect, restart)


@case(stock=None, cgroup2=True, systemd=True)
def package_by_the_manual(node):
    def protect():
        install("old.deb")
        page = (HERE / "docs/slurm.md").read_text()
        commands = re.search(r"```sh\n(.*?)```", page, re.DOTALL)[1]
        print(commands, run("bash", "-ec", commands))

    Path("/etc/slurm/cgroup.conf").write_text(CONFINED)
    until(lambda: attempt("systemctl", "is-active", "dbus").returncode == 0, "no systemd")
    live_through(node, protect, lambda: run("systemctl", "restart", "slurmd"))
