"""A user's job, which runs task.sh until it is released."""

import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from check import CGROUP, PATIENCE, SLOWNESS, Broken, attempt, require, run, same, slurm_version, until
from driver import WORKERS
from node import outer_pid, pids, read_proc

TASK = Path(__file__).with_name("task.sh")
USER = {"user": "jobuser", "group": "jobuser", "extra_groups": []}
# What driver.WORKERS add up to in one task.
MEMORY, PERCENT = 3 << 30, 45


def figures(usage):
    """Bytes and percent, from a field of sacct or sstat."""
    found = dict(re.findall(r"gres/gpu(mem|util)=(\d+)", usage))
    # For a step that sees no GPU, Slurm 23 leaves the figures out, where later versions give 0.
    absent = 0 if slurm_version() < "24" else -1
    return int(found.get("mem", absent)), int(found.get("util", absent))


@dataclass
class Worker:
    node: str
    number: int
    # As the driver would list it, which is outside any namespace of the job's.
    pid: int
    own_gpu: int


class Job:
    """One task under sbatch, or two under srun. Made when all of its workers are running.

    `gpus` has the index of the GPU of each task's first and second worker, or None for no GPU.
    Without it each worker has a GPU to itself, or under cgroups both are on the one that the job may open.
    """

    def __init__(self, nodes, launcher, *options, environment=None, gpus=None):
        self.nodes = nodes
        self.folder = Path(tempfile.mkdtemp(prefix="job-", dir=nodes[0].folder))
        self.output = nodes[0].folder / f"{self.folder.name}.log"
        for shared in self.output, self.folder / "workers":
            shared.touch()
            shared.chmod(0o666)
        os.mkfifo(self.folder / "silence")
        run("chown", "-R", "jobuser", self.folder)

        batch = launcher == "sbatch"
        self.tasks = 1 if batch else 2
        names = ",".join(node.name for node in nodes)
        command = [launcher, "--quiet", "--gres=gpu:1", "--overcommit", f"--ntasks={self.tasks}"]
        command += [f"--nodelist={names}", f"--nodes={len(nodes)}", "-J", self.folder.name]
        command += [f"--output={self.output}"] * batch + [*options, TASK, self.folder]
        with open(self.output, "a") as output:
            self.launcher = subprocess.Popen(
                command,
                env=os.environ | (environment or {}),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **USER,
            )
        until(lambda: len(self.workers()) == 2 * self.tasks, "the job does not start")
        self.id = run("squeue", "--noheader", "--format=%A", "--name", self.folder.name)
        self.step = f"{self.id}.{'batch' if batch else 0}"
        for node in nodes:
            here = [worker for worker in self.workers() if worker.node == node.name]
            if CGROUP and not gpus:
                placed = [(worker.own_gpu, worker.pid) for worker in here]
                node.driver.figures |= {worker.pid: WORKERS[worker.number] for worker in here}
            else:
                placed = [((gpus or (0, 1))[worker.number], worker.pid) for worker in here]
            node.driver.change(workers=node.driver.workers + placed)

    def workers(self):
        found = []
        for line in (self.folder / "workers").read_text().splitlines():
            node, number, pid, namespace, own_gpu = line.split()
            pid = outer_pid(pid, namespace) if node == self.nodes[0].name else pid
            found.append(Worker(node, int(number), int(pid), int(own_gpu)))
        return found

    def shepherds(self):
        return [pid for pid in pids("slurmstepd") if f"[{self.step}" in read_proc(pid, "cmdline")]

    def require_shepherds(self):
        require(len(self.shepherds()) == len(self.nodes), "slurmstepd dies")

    def usage(self):
        """What sstat says that the whole step uses now."""
        command = ["sstat", "-nP", "--noconvert", "--format=tresusageintot", "-j", self.step]
        try:
            return figures(attempt(*command, timeout=10 * SLOWNESS).stdout)
        except subprocess.TimeoutExpired:
            raise Broken("slurmstepd hangs") from None
        finally:
            self.require_shepherds()

    def await_usage(self, memory=MEMORY, percent=PERCENT):
        wanted = (self.tasks * memory, self.tasks * percent)
        until(lambda: self.usage() == wanted, "sstat is wrong", PATIENCE / 2)

    def record(self, fields):
        rows = run("sacct", "-nP", "--noconvert", f"--format=jobid,{fields}", "-j", self.id)
        return {row.split("|")[0]: row.split("|")[1:] for row in rows.splitlines()}

    def await_end(self):
        """The state and exit code of the job and of its step."""

        def ended():
            record = self.record("state,exitcode")
            rows = [" ".join(record.get(name, ["RUNNING"])) for name in (self.id, self.step)]
            return not any(re.match("RUNNING|PENDING|SUSPENDED", row) for row in rows) and rows

        return until(ended, "the job never ends")

    def release(self):
        (self.folder / "release").touch()

    def finish(self, memory=MEMORY, percent=PERCENT):
        """Lets it end, and checks all that its user sees. `memory=None` leaves the peaks out."""
        self.release()
        same(self.await_end(), ["COMPLETED 0:0"] * 2, "the job fails")
        until(lambda: self.launcher.poll() is not None, "srun never ends")
        same(self.launcher.returncode, 0, "srun fails")
        lines = sorted(self.output.read_text(errors="replace").splitlines())
        wanted = [
            f"task {task} {does}" for task in range(self.tasks) for does in ("begins", "ends")
        ]
        same(lines[:20], wanted, "foreign text in the job's output")
        if memory is not None:
            peaks = figures(self.record("tresusageinmax")[self.step][0])
            same(peaks, (memory, percent), "sacct is wrong")
