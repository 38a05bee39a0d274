"""Many steps of one job on one node, each a single process that waits to be released."""

import json
import os
import subprocess
import tempfile
from pathlib import Path

from check import CGROUP, PATIENCE, attempt, run, same, until
from job import USER, figures

SAMPLER = "/opt/stage/bin/gpu-sampler"
# It notes its step and pid, and then reads until the pipe has no writer.
TASK = 'exec <"$0/release"; echo $SLURM_JOB_ID.$SLURM_STEP_ID $$ >>"$0/tasks"; exec cat'


def status():
    return json.loads(run(SAMPLER, "status", "--json"))


class Crowd:
    """Made when all of its steps run. Their tasks are spread over the GPUs `on`."""

    def __init__(self, node, steps, on=(0,)):
        self.node = node
        self.folder = Path(tempfile.mkdtemp(prefix="crowd-", dir=node.folder))
        (self.folder / "tasks").touch()
        os.mkfifo(self.folder / "release")
        self.release = os.open(self.folder / "release", os.O_RDWR)
        run("chown", "-R", "jobuser", self.folder)
        step = ["srun", "--quiet", "--overlap", "--ntasks=1", "sh", "-c", TASK, self.folder]
        script = f'for _ in $(seq {steps}); do "$@" || echo a step fails & done; wait'
        # Under cgroups, a job reaches only the GPUs that it holds.
        gres = f"--gres=gpu:{max(*on, 1) + 1 if CGROUP else 1}"
        job = ["salloc", "--quiet", gres, "--mem=512", "--nodelist", node.name]
        self.launcher = subprocess.Popen(
            [*job, "sh", "-c", script, "-", *step],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            **USER,
        )
        until(lambda: len(self.tasks()) == steps, "the steps do not start", 2 * PATIENCE)
        pids = self.tasks().values()
        workers = [(on[place % len(on)], int(pid)) for place, pid in enumerate(pids)]
        node.driver.change(workers=node.driver.workers + workers)

    def tasks(self):
        """The pid of each step's task."""
        return dict(line.split() for line in (self.folder / "tasks").read_text().splitlines())

    def memory(self):
        """What sstat says that each step holds."""
        steps = ",".join(self.tasks())
        rows = attempt("sstat", "-nP", "--noconvert", "--format=tresusageintot", "-j", steps).stdout
        return [figures(row)[0] for row in rows.splitlines()]

    def await_memory(self, seconds=PATIENCE):
        def all_measured():
            return sum(held > 0 for held in self.memory()) == len(self.tasks())

        until(all_measured, "steps go unmeasured", seconds)

    def finish(self):
        os.close(self.release)
        same(self.launcher.communicate(timeout=2 * PATIENCE)[0], "", "a step fails")
        self.node.driver.change(workers=[])
        self.node.await_state("idle")
