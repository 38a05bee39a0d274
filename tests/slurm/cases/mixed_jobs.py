"""Two hundred jobs of every kind, against sacct and the GPUs' energy counters."""

import json
import random
import re
import subprocess
import time
from pathlib import Path

from check import attempt, case, require, run, until
from job import USER
from node import RECORDS

from .jobs import WATTS, near, start

JOBS, GPUS, SHARDS = 200, 8, 4
LIVE = Path("/tmp/live")
SCRIPT = f"""#!/bin/sh
[ "$2" = idle ] || echo "${{SLURM_STEP_GPUS:-$SLURM_JOB_GPUS}}" >{LIVE}/$$
exec sleep "$1"
"""


def submit(node, choice):
    """Starts one job, or two as an array. Returns how many."""
    gres = choice(["gpu:1", "gpu:1", "gpu:2", "shard:1", "shard:2", "shard:3"])
    kind = choice(["batch", "batch", "array", "srun", "salloc", "cancel", "suspend"])
    gres = "gpu:1" if kind == "suspend" else gres
    options = ["--quiet", "--partition=crowded", "--mem=8", f"--gres={gres}", f"--job-name={kind}"]
    seconds = {"cancel": 100, "suspend": 9}.get(kind, choice([0, 1, 2, 3, 5]))
    launcher = [kind] if kind in ("srun", "salloc") else ["sbatch", "--output=/dev/null"]
    work = ["/tmp/script", str(seconds), "idle" if kind == "salloc" else choice(["idle", "busy"])]
    quiet = {name: subprocess.DEVNULL for name in ("stdin", "stdout", "stderr")}
    options += ["--array=1-2"] * (kind == "array") + [f"--nodelist={node.name}"]
    subprocess.Popen([*launcher, *options, *work], **quiet, **USER)
    return 1 + (kind == "array")


def tend(node, suspended):
    """Shows the driver the work, cancels, suspends and resumes. Returns how many jobs are left."""
    live = [(file.read_text().split(",")[0].strip(), int(file.name)) for file in LIVE.iterdir()]
    node.driver.change(
        workers=[(int(gpu), pid) for gpu, pid in live if gpu and Path(f"/proc/{pid}").exists()]
    )
    rows = run("squeue", "--noheader", "--array", "--format=%A %j %T %M").splitlines()
    for job, kind, state, used in map(str.split, rows):
        if (kind, state) == ("cancel", "RUNNING") and used >= "0:03":
            attempt("scancel", job)
        elif (kind, state) == ("suspend", "RUNNING") and used >= "0:02" and job not in suspended:
            attempt("scontrol", "suspend", job)
            suspended[job] = time.monotonic()
        elif state == "SUSPENDED" and time.monotonic() > suspended[job] + 5:
            attempt("scontrol", "resume", job)
    return len(rows)


@case(
    stock=None,
    hooks=True,
    alone=True,
    on_request=True,
    gpus=GPUS,
    gres=f"gpu:{GPUS},shard:{GPUS * SHARDS}",
    patience=12,
    settings="AccountingStorageTRES=gres/gpu,gres/shard",
)
def mixed_jobs(node):
    LIVE.mkdir()
    LIVE.chmod(0o777)
    Path("/tmp/script").write_text(SCRIPT)
    Path("/tmp/script").chmod(0o755)
    start(node, f"AutoDetect=nvml\nName=shard Count={GPUS * SHARDS}")
    began, choice, count, suspended = time.time(), random.Random(1).choice, 0, {}
    while (left := tend(node, suspended)) or count < JOBS:
        while left < 14 and count < JOBS:
            more = submit(node, choice)
            left, count = left + more, count + more
        time.sleep(0.3)
    counted = WATTS * GPUS * (time.time() - began)

    def all_ended():
        found = [json.loads(file.read_text()) for file in (RECORDS / "jobs").glob("*/*.json")]
        found = {it["job_id"]: it for it in found if it["state"] == "ended"}
        return len(found) >= count and found

    records = until(all_ended, "a job has no last record")
    fields = "--format=jobidraw,elapsedraw,start,end,alloctres"
    rows = run("env", "SLURM_TIME_FORMAT=%s", "sacct", "-anPX", fields).splitlines()
    held_seconds, shared_seconds, worst = 0, set(), 0
    for job, elapsed, first, last, tres in (row.split("|") for row in rows):
        found = records[job]
        if shards := re.search(r"gres/shard=(\d+)", tres):
            held = int(shards[1]) / SHARDS
            shared_seconds |= {(found["gpus"][0]["uuid"], it) for it in range(int(first), int(last))}
        else:
            held = int(re.search(r"gres/gpu=(\d+)", tres)[1])
            held_seconds += held * int(elapsed)
        print(job, held, elapsed, json.dumps(found))
        near(found["gpu_seconds"], held * int(elapsed), 2 * held, f"the GPU time of job {job}")
        worst = max(worst, abs(found["gpu_seconds"] / held - int(elapsed)))
    require(len(rows) >= JOBS, "sacct lacks jobs")

    charged = sum(found["energy_measured_joules"] or 0 for found in records.values())
    unheld = counted - WATTS * (held_seconds + len(shared_seconds))
    print(f"{len(rows)} jobs, off by {worst} s at most; {charged} + {unheld} of {counted} J")
    near(charged + unheld, counted, 0.01 * counted, "the energy")
