"""The life of the .deb on a node. slurm.sh adds this to the cluster's cases."""

import csv
import json
import os
import re
import signal
import sys
import textwrap
from pathlib import Path

from check import PATIENCE, attempt, case, require, run, same, until
from driver import LIBRARY
from job import USER, Job
from node import CONFINED, nvml_libraries, ours, pids, read_proc

from .accounting import account
from .faults import strike
from .jobs import BOTH_MEMORY, BOTH_PERCENT, WATTS, ended, near, record, require_slurms_time, start
from .loading import LOADER
from .recovery import measured

HERE = Path(__file__).parent
PROXY = "/usr/lib/gpu-sampler/proxy"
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


def first_snapshot():
    # The simulated driver was put in place without it.
    run("ldconfig")
    return snapshot()


def require_no_trace(before):
    same(sorted(snapshot() ^ before), [], "the package leaves a trace")


def section(heading):
    """The shell blocks and the inline code under a heading of docs/slurm.md."""
    page = (HERE / "slurm.md").read_text()
    text = page.split(f"\n### {heading}\n")[1].split("\n##")[0]
    return re.findall(r"(?s)```sh\n(.*?)```", text), re.findall(r"(?<!`)`([^`\n]+)`", text)


def blocks(page, heading):
    """The fenced blocks under a heading of the second level."""
    text = (HERE / f"{page}.md").read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return list(map(textwrap.dedent, re.findall(r"(?s)```\w*\n(.*?) *```", text)))


def shell(commands):
    print("$", commands)
    done = attempt("timeout", PATIENCE, "bash", "-ec", commands, cwd=HERE, timeout=2 * PATIENCE)
    print(done.stdout, done.stderr)
    require(done.returncode == 0, f"`{commands.splitlines()[-1]}` fails", done.stdout, done.stderr)
    return done.stdout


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


def require_protection(node):
    same(run(sys.executable, "-c", LOADER), str(LIBRARY), "the package shadows NVML")
    account(node)
    # Without the proxy, this fault ends slurmstepd.
    job = Job([node], "sbatch")
    strike([job], '"segfault"')
    job.finish()
    node.driver.change(faults="")


def upgrade(node, job):
    agents = ours("agent")
    shell("dpkg --install new.deb")
    until(lambda: ours("agent") not in (agents, []), "the old agent stays")
    require("(deleted)" in read_proc(*job.shepherds(), "maps"), "the proxy is not replaced")
    job.await_usage()
    old = kill_worker(node, job)
    until(lambda: poller(node, job) != old, "no new sampler starts")
    job.await_usage()
    later = Job([node], "sbatch")
    later.await_usage()
    node.require_isolation()
    later.finish()


def change_under_a_job(node, remove, restart):
    job = Job([node], "srun")
    job.await_usage()
    upgrade(node, job)

    shell(remove)
    job.await_usage()
    # Now there is no program to start. The job keeps the peaks that it has.
    kill_worker(node, job)
    until(lambda: job.usage() and node.log("GPU_SAMPLER_BINARY"), "syslog does not say why")
    # slurmd still preloads files that are gone, so its new steps load the driver.
    later = Job([node], "sbatch")
    later.await_usage()
    same(nvml_libraries(*later.shepherds()), {"driver"}, "a new step has no driver")
    later.finish()

    restart()
    job.finish()
    node.require_clean()
    require("proxy" not in nvml_libraries(*pids("slurmd")), "slurmd keeps the proxy")


@case(stock=None)
def package(node):
    def restart(**environment):
        node.slurmd.terminate()
        same(node.slurmd.wait(), 0, "slurmd crashes as it stops")
        starts = node.starts()
        node.environment = environment
        node.launch()
        until(lambda: node.starts() > starts, "slurmd does not start")

    node.environment = {}
    node.start()
    before = first_snapshot()
    shell("dpkg --install gpu-sampler_*.deb")
    restart(LD_PRELOAD=f"{PROXY}/slurm-preload.so")
    require_protection(node)
    change_under_a_job(node, "dpkg --remove gpu-sampler", restart)
    require_no_trace(before)


@case(stock=None, hooks=True)
def package_with_hooks(node):
    """Without the programs that slurm.conf names, Slurm would drain the node."""
    shell("dpkg --install gpu-sampler_*.deb")
    Path("/etc/slurm/50-gpu-sampler-prolog").symlink_to("/usr/bin/gpu-sampler-prolog")
    node.configure(Prolog="/etc/slurm/*-prolog")
    node.start()
    refusal = attempt("dpkg", "--remove", "gpu-sampler")
    require(refusal.returncode and "slurm.conf" in refusal.stderr, "the hooks are removed", refusal)
    Job([node], "sbatch").finish(memory=None)


@case(stock=None, hooks=True)
def package_upgrade(node):
    shell("dpkg --install older.deb")
    run("sed", "-i", "s|/opt/stage/bin/|/usr/bin/|", "/etc/slurm/slurm.conf")
    node.environment = {"LD_PRELOAD": f"{PROXY}/slurm-preload.so"}
    start(node)
    job = Job([node], "sbatch", gpus=(0, 0))
    job.await_usage(BOTH_MEMORY, BOTH_PERCENT)
    measured(job, 3)
    agents = ours("agent")
    same({os.readlink(f"/proc/{pid}/exe") for pid in agents}, {"/usr/bin/gpu-sampler"}, "another runs")
    shell("dpkg --install gpu-sampler_*.deb")
    until(lambda: ours("agent") not in (agents, []), "the older agent stays")
    same({os.readlink(f"/proc/{pid}/exe") for pid in ours("agent")}, {"/usr/bin/gpu-sampler"}, "another runs")
    measured(job, 3)
    job.await_usage(BOTH_MEMORY, BOTH_PERCENT)
    job.finish(BOTH_MEMORY, BOTH_PERCENT)
    found = ended(job.id)
    require_slurms_time(job, found)
    require(found["coverage"] > 0.85, "too little is measured", found)
    near(found["energy_joules"] / WATTS, found["gpu_seconds"], 1, "the energy")
    node.require_clean()


@case(stock=None, cgroups=("v2",), systemd=True)
def package_by_the_manual(node):
    def restart():
        run("systemctl", "restart", "slurmd")

    Path("/etc/slurm/cgroup.conf").write_text(CONFINED)
    until(lambda: attempt("systemctl", "is-active", "dbus").returncode == 0, "no systemd")
    restart()
    node.await_state("idle")
    before = first_snapshot()
    install, first_sample = section("Install")[1][:2]
    enable, verify, roll_back = (section(name)[0][0] for name in ("Enable", "Verify", "Roll back"))
    remove = section("Roll back")[1][-1]

    for commands in install, first_sample, enable, verify:
        shell(commands)
    require_protection(node)
    shell(roll_back)
    shell(remove)
    require_no_trace(before)

    # Again, for an administrator who neither rolls back nor waits.
    shell(install)
    shell(enable)
    change_under_a_job(node, remove, restart)
    require_no_trace(before)


@case(stock=None, cgroups=("v2",), systemd=True, hooks=True, auth="slurm", patience=8)
def package_accounts_by_the_manual(node):
    folder, hooks = blocks("jobs", "Set it up")
    configuration = Path("/etc/slurm/slurm.conf")
    lines = configuration.read_text().splitlines(keepends=True)
    others = [line for line in lines if not re.search("gpu-sampler|PrologFlags=Alloc", line)]
    configuration.write_text("".join(others) + hooks)
    Path("/etc/gpu-sampler.conf").unlink()
    Path("/etc/slurm/cgroup.conf").write_text(CONFINED)
    node.driver.change(strangers=[])
    until(lambda: attempt("systemctl", "is-active", "dbus").returncode == 0, "no systemd")

    for commands in section("Install")[1][0], folder, section("Enable")[0][0]:
        shell(commands)
    node.await_state("idle")
    shell("gpu-sampler doctor --require-proxy | grep 'runs both hooks'")
    shell("gpu-sampler doctor --require-proxy")
    job = Job([node], "sbatch", "--gres=gpu:2", gpus=(0, 0))
    job.await_usage(BOTH_MEMORY, 60)
    record(job.id, lambda found: found["memory_peak_bytes"] == BOTH_MEMORY)
    job.finish(BOTH_MEMORY, 60)
    found = record(job.id, lambda found: found["state"] == "ended")
    same([gpu["used"] for gpu in found["gpus"]], [True, False], "the wrong GPUs are used")
    near(found["energy_joules"] / WATTS, found["gpu_seconds"], 5, "the energy")
    print(run("/usr/bin/gpu-sampler", "job", job.id, **USER))
    shell("gpu-sampler report --since 7d --until now --by account")
    rows = json.loads(run("/usr/bin/gpu-sampler", "report", "--json", **USER))["rows"]
    same([row["gpu_seconds"] for row in rows], [found["gpu_seconds"]], "the report is wrong")
    bill_and_warn(node, found["gpu_seconds"])


def bill_and_warn(node, gpu_seconds):
    prices, bill = blocks("reports", "Make a bill")
    with open("/etc/gpu-sampler.conf", "a") as settings:
        settings.write(prices + blocks("actions", "2. Warn")[0] + "GPU_SAMPLER_IDLE_AFTER=20s\n")
    shell(blocks("reports", "The history")[0])
    shell("systemctl start gpu-sampler-sweep && ls /shared/gpu-jobs/history/*.parquet")
    (row,) = csv.DictReader(shell(re.sub("--since .* --by", "--since 1d --by", bill)).splitlines())
    near(float(row["cost"]), 2.5 * gpu_seconds / 3600, 0.005, "the cost")

    # Or the driver would still show the first job's work on this GPU.
    node.driver.change(workers=[])
    idle = Job([node], "sbatch", gpus=(None, None))
    until(lambda: f"\n{idle.id} " in shell("gpu-sampler top --idle 20s"), "top lacks the idle job")
    shell(f"gpu-sampler sweep --dry-run | grep 'job {idle.id}'")
    shell("systemctl start gpu-sampler-sweep")
    until(lambda: "idle" in idle.output.read_text(), "the job is not warned")
    print(idle.output.read_text())
