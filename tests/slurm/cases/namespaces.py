"""Steps that Slurm puts into namespaces of their job."""

import os
import re
import signal
from contextlib import contextmanager
from pathlib import Path

from check import case, require, run, same, slurm_version, until
from job import Job
from node import ours, pids, read_proc

from .jobs import ended, record, start
from .tying import finding


def namespace(pid, kind):
    return os.readlink(f"/proc/{pid}/ns/{kind}")


def require_one_agent_outside(node):
    until(lambda: len(ours("agent")) == 1, "there is not just one agent")
    for pid in ours("agent") + ours("guard"):
        for kind in "pid", "mnt", "user":
            same(namespace(pid, kind), namespace(node.slurmd.pid, kind), "the agent is in a job")


def use_linux_plugin(node, *flags):
    node.configure(NamespaceType="namespace/linux", PrologFlags="Alloc,Contain")
    settings = f"auto_base_path: true, base_path: /var/jobs, clone_ns_flags: [{', '.join(flags)}]"
    Path("/etc/slurm/namespace.yaml").write_text(f"defaults: {{{settings}}}\n")


def remove_hooks():
    """The controller still has PrologFlags=Alloc, which Slurm's namespaces need."""
    configuration = Path("/etc/slurm/slurm.conf")
    configuration.write_text(re.sub("(Pro|Epi)log=.*", "", configuration.read_text()))


@contextmanager
def without_agent_or_extern_steps():
    """Only the steps inside can then start an agent."""
    externs = [pid for pid in pids("slurmstepd") if ".extern]" in read_proc(pid, "cmdline")]
    for pid in externs:
        os.kill(pid, signal.SIGSTOP)
    killed = ours("guard") + ours("agent")
    for pid in killed:
        os.kill(pid, signal.SIGKILL)
    until(lambda: not set(killed) & set(pids("gpu-sampler")), "the agent does not end")
    yield
    for pid in externs:
        os.kill(pid, signal.SIGCONT)


def account_in_pid_namespace(node):
    """Two jobs, whose processes have much the same pids inside."""
    start(node)
    jobs = [Job([node], "sbatch"), Job([node], "srun")]
    for job in jobs:
        inside = namespace(job.shepherds()[0], "pid")
        require(inside != namespace("self", "pid"), "the step has no namespace")
        job.await_usage()
    require_one_agent_outside(node)
    same(finding("namespaces", "--require-proxy")["level"], "ok", "doctor finds fault")
    return jobs


@case(stock=None, hooks=True, since="25.11")
def pid_namespace(node):
    use_linux_plugin(node, "CLONE_NEWPID")
    for job in account_in_pid_namespace(node):
        record(job.id, lambda found: found["sm_seconds"], "nothing is measured")
        job.finish()
        same(ended(job.id)["memory_peak_bytes"], job.tasks * 3 << 30, "the peak is wrong")
    node.require_clean()


@case(stock=None, hooks=True, since="25.11", cgroups=("v2",))
def pid_namespace_without_hooks(node):
    """Only the extern step is outside, and can start the agent."""
    remove_hooks()
    use_linux_plugin(node, "CLONE_NEWPID")
    jobs = account_in_pid_namespace(node)
    with without_agent_or_extern_steps():
        for job in jobs:
            job.await_usage(0, 0)
        same(ours("agent"), [], "a step starts an agent in its job")
        same(finding("namespaces", "--require-proxy")["level"], "warning", "doctor hides it")
    for job in jobs:
        job.await_usage()
        job.finish()
    node.require_clean()


@case(stock=None, hooks=True, since="25.11", cgroups=("",))
def user_namespace(node):
    # The kernel lets a user namespace mount /proc only if no part of that is covered.
    run("umount", "/proc/driver")
    use_linux_plugin(node, "CLONE_NEWPID", "CLONE_NEWUSER")
    for job in account_in_pid_namespace(node):
        job.finish()
    node.require_clean()


@case(stock=None, hooks=True, since="24.11")
def mount_namespace(node):
    """An agent in there would have one job's /tmp, and would not see later mounts."""
    remove_hooks()
    if slurm_version() >= "25.11":
        use_linux_plugin(node, "CLONE_NEWNS")
    else:
        node.configure(JobContainerType="job_container/tmpfs", PrologFlags="Contain")
        settings = "AutoBasePath=true\nBasePath=/var/jobs EntireStepInNS=true\n"
        Path("/etc/slurm/job_container.conf").write_text(settings)
    node.start()
    job = Job([node], "srun")
    inside = namespace(job.shepherds()[0], "mnt")
    require(inside != namespace("self", "mnt"), "the step has no namespace")
    job.await_usage()
    with without_agent_or_extern_steps():
        require_one_agent_outside(node)
    job.finish()
    node.require_clean()
