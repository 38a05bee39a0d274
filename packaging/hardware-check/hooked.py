"""A job with a known load under the hooks and the agent. The check plays Slurm, in folders of its own."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Dict

import compare
import smi
from children import Child, Trouble, await_users_of, script
from compare import Json
from report import Report
from tree import Tree

IDLE_SECONDS = 3
SETTLE_SECONDS = 2
WATCH_SECONDS = 5
RECORD_SECONDS = 15
# No job of Slurm's has so high an id.
SPARE_JOB_ID = "4000000000"


class HookedJob:
    def __init__(self, tree: Tree, uuid: str, report: Report) -> None:
        self._tree, self._uuid, self._report = tree, uuid, report
        # Inside a real job, the load belongs to that one.
        self._id = os.environ.get("SLURM_JOB_ID", SPARE_JOB_ID)

    def run(self) -> None:
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            # A courier whose report folder has gone would wait for that to come back.
            stack.callback(await_users_of, folder)
            self._variables = self._environment(folder)
            meter = stack.enter_context(smi.Meter(self._uuid))
            began = time.monotonic()
            self._hook("prolog")
            try:
                with self._step(folder) as job:
                    self._work(job)
                    held = smi.processes(self._uuid)
                    job.ask("rest")
                    time.sleep(IDLE_SECONDS)
            finally:
                self._hook("epilog")
            seconds = time.monotonic() - began
            meter.finish()
            record = self._last_record()
            self._report.attach("hooked", record)
            busy, joules = meter.integral("utilization"), meter.integral("power")
            self._report.add(*compare.record(record, seconds, held, busy and busy / 100, joules))

    def _work(self, job: Child) -> None:
        job.read()
        job.ask("hold")
        time.sleep(IDLE_SECONDS)
        job.ask("work")
        time.sleep(SETTLE_SECONDS)
        self._compare_activity()
        status = self._tree.json("status", self._variables)
        self._report.add(compare.agent(status, smi.gpu(self._uuid)))
        check = self._tree.command("health-check", "--no-drain")
        with Child("the health check", check, variables=self._variables) as child:
            said = child.output().strip()
        self._report.add(compare.fitness(child.end(), said, smi.gpus(), smi.recovery_actions()))

    def _compare_activity(self) -> None:
        """The performance counters give a mean since the sample before, so the first has none."""
        command = self._tree.command("watch", "--json", "--count", str(WATCH_SECONDS + 1))
        with Child("gpu-sampler watch", command) as watch:
            theirs = smi.sm_activity(self._uuid, WATCH_SECONDS)
            samples = [json.loads(line) for line in watch.output().splitlines()[1:]]
        gpus = [gpu for sample in samples for gpu in sample["gpus"] or []]
        ours = [gpu["sm_active_percent"] for gpu in gpus if gpu["uuid"] == self._uuid]
        self._report.attach("activity", {"ours": ours, "dmon": theirs})
        self._report.add(compare.activity(ours, theirs))

    def _environment(self, folder: Path) -> Dict[str, str]:
        (folder / "records").mkdir()
        return {
            "GPU_SAMPLER_RUN_DIR": str(folder / "run"),
            "GPU_SAMPLER_STATE_DIR": str(folder / "state"),
            "GPU_SAMPLER_REPORT_DIR": str(folder / "records"),
            "GPU_SAMPLER_DRAIN_ON": "lost,ecc",
            "SLURM_JOB_ID": self._id,
            "SLURM_JOB_UID": str(os.getuid()),
            "SLURM_JOB_GPUS": "0",
            "SLURMD_NODENAME": "node",
            "CUDA_VISIBLE_DEVICES": self._uuid,
        }

    def _hook(self, name: str) -> None:
        (program,) = self._tree.command()
        variables = {**os.environ, **self._variables}
        subprocess.run([f"gpu-sampler-{name}"], executable=program, env=variables, check=True)

    def _step(self, folder: Path) -> Child:
        """The load's parent has the name and title of a slurmstepd."""
        shell = shutil.which("sh", path=os.defpath)
        if shell is None:
            raise Trouble("there is no sh")
        (folder / "slurmstepd").symlink_to(shell)
        command = [f"slurmstepd: [{self._id}.0]", "-c", '"$@"; exit', "-", *script("job.py", self._uuid)]
        return Child("the hooked job", command, program=str(folder / "slurmstepd"))

    def _last_record(self) -> Json:
        deadline = time.monotonic() + RECORD_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(Trouble):
                record: Json = self._tree.json("job", self._variables)
                if record["state"] == "ended":
                    return record
            time.sleep(0.5)
        raise Trouble(f"the hooked job has no last record after {RECORD_SECONDS} s")
