"""On each kind of cluster, the same jobs run with the hooks and the proxy, and without either."""

import os
import re
import stat
from pathlib import Path
from types import SimpleNamespace

from check import CGROUP, case, require, run, same, until
from job import USER

from .jobs import ended, record, uuid

SITES = {
    "munge": {},
    "auth-slurm": {"auth": "slurm", "since": "23.11"},
    "configless": {"configless": True},
    "configless-auth-slurm": {"configless": True, "auth": "slurm", "since": "23.11"},
    "dynamic": {"dynamic": True},
    # Each of these takes a controller of its own.
    "prolog-flags": {
        "settings": "PrologFlags=Alloc,Serial,NoHold,DeferBatch,ForceRequeueOnFail\n"
        "PrologEpilogTimeout=3",
        "on_request": True,
    },
    "run-in-job": {"settings": "PrologFlags=RunInJob", "since": "24.05", "on_request": True},
    "step-manager": {
        "settings": "PrologFlags=Contain\nSlurmctldParameters=enable_stepmgr,rl_enable",
        "since": "24.05",
        "on_request": True,
    },
}
# It waits until the test has looked at the node, and then needs Slurm's sockets for a step.
SCRIPT = """#!/bin/sh
echo "it has GPU $SLURM_JOB_GPUS"
until [ -e /tmp/looked ]; do sleep 0.2; done
srun --quiet echo a step runs
exit $1
"""


def slurms_files():
    """The identity of each of Slurm's sockets, pid files and files in its spool folder."""
    found = {}
    for top in "/run", "/var/spool/slurmd":
        for path in Path(top).rglob("*"):
            # slurmd replaces its file of credentials whenever it likes.
            if not re.search("^/run/(gpu-sampler|munge)|/cred_state", str(path)):
                found[str(path)] = path.lstat()
    return found


def cgroups():
    return {top for top, _, _ in os.walk("/sys/fs/cgroup")} if CGROUP else set()


def look(node, job_id, at_start):
    """All that Slurm has on the node, in words that do not depend on the job's id."""

    def describe(path, found):
        before = at_start.files.get(path)
        age = "kept" if before and before.st_ino == found.st_ino else "new"
        return f"{path} {stat.filemode(found.st_mode)} {found.st_uid} {age}"

    lines = [describe(*pair) for pair in slurms_files().items()]
    for path in filter(lambda path: path.endswith(".pid"), at_start.files):
        lines.append(f"{path} names slurmd: {int(Path(path).read_text()) == node.slurmd.pid}")
    # Without systemd, each start of Slurm 24.11 nests its scope deeper. 26.05 gives a job a random id.
    for path in cgroups() ^ at_start.cgroups:
        name = re.sub(r"/s\w{13}\b", "/JOB", path.split("slurmstepd.scope")[-1])
        lines.append(f"the cgroup {name} is {'gone' if path in at_start.cgroups else 'new'}")
    lines.append(run("sinfo", "--noheader", "--partition=all", "-n", node.name, "--format=%G %E"))
    lines.append(node.state())
    return {re.sub(rf"(?<=[_b])0*{job_id}\b", "JOB", line) for line in lines}


def run_job(node, exit_code, at_start, with_us):
    """What the job's owner and the admin see, while it runs and afterwards."""
    Path("/tmp/looked").unlink(missing_ok=True)
    output = Path(f"/tmp/{with_us}-{exit_code}.out")
    options = ["--parsable", "--gres=gpu:1", f"--nodelist={node.name}", f"--output={output}"]
    job_id = run("sbatch", *options, "/tmp/script", exit_code, **USER)
    until(lambda: output.exists() and output.read_text(), "the job does not start")
    if with_us:
        record(job_id, lambda found: found["gpus"], "an idle job's GPU is not tied")
    seen = {f"running: {line}" for line in look(node, job_id, at_start)}
    Path("/tmp/looked").touch()

    def states():
        rows = run("sacct", "-nP", "--format=state,exitcode", "-j", job_id)
        return rows.count("|") >= 3 and not re.search("PENDING|RUNNING", rows) and rows

    seen.add(until(states, "the job never ends"))
    node.require_clean()
    if with_us:
        gpus = [(gpu["uuid"][:12], gpu["held"]) for gpu in ended(job_id)["gpus"]]
        same(gpus, [(uuid(0), True)], "the GPUs are wrong")
    seen.add(output.read_text())
    return seen | {f"ended: {line}" for line in look(node, job_id, at_start)}


def run_jobs(node, with_us):
    starts = node.starts() if (node.folder / "slurmd.log").exists() else 0
    node.start()
    until(lambda: node.starts() > starts and Path("/run/slurmd.pid").exists(), "no slurmd")
    at_start = SimpleNamespace(files=slurms_files(), cgroups=cgroups())
    seen = [run_job(node, exit_code, at_start, with_us) for exit_code in (0, 3)]
    node.stop()
    return seen


def hide_hooks():
    """The controller's slurm.conf names the hooks, so they are hidden behind programs that do nothing."""
    run("mount", "-t", "tmpfs", "tmpfs", "/opt/stage/bin")
    for hook in "prolog", "epilog":
        Path(f"/opt/stage/bin/gpu-sampler-{hook}").symlink_to("/bin/true")


def compare(node):
    node.driver.change(strangers=[])
    Path("/tmp/script").write_text(SCRIPT)
    Path("/tmp/script").chmod(0o755)

    ours, node.environment = node.environment, {}
    hide_hooks()
    stock = run_jobs(node, with_us=False)
    run("umount", "/opt/stage/bin")
    require("it has GPU 0\na step runs\n" in stock[0], "the job fails without us", stock)

    node.environment = ours
    for with_us, without_us in zip(run_jobs(node, with_us=True), stock):
        same(sorted(with_us - without_us), sorted(without_us - with_us), "Slurm differs")
    same(node.log(), [], "noise in syslog")


for name, needs in SITES.items():
    case(stock=None, name=f"site-{name}", hooks=True, **needs)(compare)
