"""What a site gets that follows the manual and sets nothing more."""

import json
import subprocess
from pathlib import Path

from check import SLOWNESS, attempt, case, require, run, same, until
from crowd import status
from job import USER, Job
from node import RECORDS, ours

from .faults import stalled_file_system
from .jobs import PROGRAM, ended, record, short_job, start
from .tying import finding

SETTINGS = Path("/etc/gpu-sampler.conf")
OTHER = {"user": "nobody", "group": "nogroup", "extra_groups": []}


def keep_records_in(folder, file_system="tmpfs"):
    Path(folder).mkdir()
    run("mount", "-t", file_system, "-o", "mode=755", "none", folder)
    SETTINGS.write_text(f"GPU_SAMPLER_REPORT_DIR={folder}\nGPU_SAMPLER_STEP_RECORDS=1\n")


@case(stock=None, hooks=True, settings="PrivateData=usage,jobs")
def private_data(node):
    keep_records_in("/run/records")
    start(node)
    job = Job([node], "sbatch", gpus=(0, 0))
    record(job.id)
    until(lambda: any(row["job_id"] == job.id for row in status()["clients"]), "root sees no step")
    same(attempt(PROGRAM, "job", job.id, **OTHER).returncode, 1, "another user sees a running job")
    seen = json.loads(run(PROGRAM, "status", "--json", **OTHER))
    same((seen["jobs"], seen["clients"]), ([], []), "status shows another user's job")
    metrics = run(PROGRAM, "status", "--prometheus")
    for secret in "jobuser", "job_id", "job_gpu", "step_memory":
        require(secret not in metrics, "the metrics show a job", metrics)
    require("client_up{" in metrics, "the metrics hide the sampler's health", metrics)
    require("jobuser" in run(PROGRAM, "status", "--prometheus", "--with-private"), "no way to opt in")
    job.finish(memory=None)
    ended(job.id)
    until(lambda: list(Path("/run/records").glob("*.batch.*")), "the step has no record")
    for path in Path("/run/records").rglob("*.json"):
        require(attempt("cat", path, **OTHER).returncode, "another user reads a record", path)
    same(finding("privacy")["level"], "ok", "doctor finds fault")

    # This file system has no ACLs.
    keep_records_in("/run/plain", "ramfs")
    same(finding("privacy")["level"], "warning", "doctor hides that owners cannot read")


@case(stock=None, hooks=True)
def settings_as_saved(node):
    node.environment = {}
    SETTINGS.write_bytes(b"# Ge\xe4ndert\r\n" + SETTINGS.read_bytes())
    start(node)
    ended(short_job(node))
    same(node.log(), [], "noise in syslog")

    SETTINGS.chmod(0o664)
    for _ in range(2):
        short_job(node)
    until(lambda: node.log("is ignored"), "the refusal is not logged")
    same(len(node.log("only root can write")), 1, "each job logs it")


@case(stock=None, hooks=True, since="24.05")
def prolog_in_job(node):
    """The hooks' parent is then a slurmstepd, whose title has replaced its environment."""
    node.configure(PrologFlags="Alloc,RunInJob")
    SETTINGS.unlink()
    node.environment = {"GPU_SAMPLER_REPORT_DIR": str(RECORDS)}
    start(node)
    job = Job([node], "sbatch", gpus=(0, 0))
    until(lambda: list(RECORDS.glob(f"jobs/*/{job.id}.*")), "there is no record")
    SETTINGS.write_text(f"GPU_SAMPLER_REPORT_DIR={RECORDS}\n")
    record(job.id, lambda found: found["sm_seconds"], "nothing is measured")
    job.finish(memory=None)
    found = ended(job.id)
    same([(gpu["held"], gpu["used"]) for gpu in found["gpus"]], [(True, True)], "a wrong GPU")
    require("Epilog" not in str(found["problems"]), "the Epilog is missed")
    node.require_clean()


@case(stock=None, hooks=True)
def overlapping_maintenance(node):
    """Two tasks need the driver free, in each of the two ways that the manual shows."""
    start(node)
    job = Job([node], "sbatch", gpus=(0, 0))
    ways = [
        f"{PROGRAM} off --wait >/dev/null; echo free; read _; {PROGRAM} on",
        f"{PROGRAM} off -- sh -c 'echo free; read _'",
    ]
    for way in ways:
        until(lambda: ours("serve"), "sampling does not resume")
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        tasks = [subprocess.Popen(["sh", "-c", way], **pipes) for _ in range(2)]
        same([task.stdout.readline() for task in tasks], [b"free\n"] * 2, "a task does not run")
        same(ours("serve"), [], "the driver is held")
        tasks[0].communicate(b"\n")
        require(status()["off"] and not ours("serve"), "the first task's end ends both")
        tasks[1].communicate(b"\n")
        require(not status()["off"], "sampling stays off")
    job.finish(memory=None)


def await_end(job_id, seconds):
    def ended():
        row = run("sacct", "-nPX", "--format=state,exitcode", "-j", job_id)
        return row and not row.startswith(("RUNNING", "PENDING")) and row

    return until(ended, "the job does not end", seconds)


@case(stock=None, hooks=True)
def job_in_a_trap(node):
    def submit(gres, options, status):
        script = f"#!/bin/bash\nset {options}\ntrap '{PROGRAM} job' EXIT\nsleep 1\n(exit {status})\n"
        Path("/tmp/script").write_text(script)
        place = ["--parsable", f"--nodelist={node.name}", f"--gres={gres}", "--output=/tmp/%j.out"]
        return run("sbatch", *place, "/tmp/script", **USER)

    start(node)
    ends = {0: "COMPLETED|0:0", 3: "FAILED|3:0"}
    jobs = [
        (submit(gres, options, status), gres, end)
        for gres in ("gpu:1", "none")
        for options in ("+e", "-e")
        for status, end in ends.items()
    ]
    for job_id, gres, end in jobs:
        same(await_end(job_id, 45 * SLOWNESS), end, "the job ends otherwise")
        has_summary = f"Job {job_id} of jobuser" in Path(f"/tmp/{job_id}.out").read_text()
        same(has_summary, gres != "none", "the summary is wrong")

    stalled_file_system("/run/stalled")
    SETTINGS.write_text("GPU_SAMPLER_REPORT_DIR=/run/stalled/records\n")
    for job_id in [submit(gres, "-e", 0) for gres in ("gpu:1", "none")]:
        same(await_end(job_id, 20 * SLOWNESS), ends[0], "the job ends otherwise")
    node.await_state("idle")
