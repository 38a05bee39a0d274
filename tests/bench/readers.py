#!/usr/bin/env python3
"""readers.py FOLDER [RECORDS]  Prints the readers' table of docs/guarantees.md.

It fills FOLDER, unless an earlier run has. Ten million records take 5 GB there, and as much in TMPDIR.
Slurm's commands are stand-ins that answer at once. Needs pip, strace and an idle machine.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from datetime import datetime, timezone
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM, TOOLS = ROOT / "target/release/gpu-sampler", ROOT / "target/readers"
FOLDER, COUNT = Path(sys.argv[1]).resolve(), int((sys.argv[2:] or [10_000_000])[0])
RECORDS = FOLDER / "records"
# It ends each field of a prepared answer with the mark that the question has chosen.
STAND_IN = """#!/bin/bash
echo "$0" >>"${0%/*}/asked"
[[ $* =~ \\|[0-9a-f]+\\| ]] && mark=$BASH_REMATCH
[[ $* =~ --jobs=([0-9]+) ]]
[[ -e $0${BASH_REMATCH[1]}.txt ]] || exit 0
exec sed "s/\\t/$mark/g" "$0${BASH_REMATCH[1]}.txt"
"""
QUERY = """SELECT account, sum(gpu_seconds), count(DISTINCT (job_id, id_reuses)), sum(sm_seconds),
sum(sm_measured_seconds), sum(idle_gpu_seconds), sum(covered_gpu_seconds), sum(energy_share_joules),
sum(metered_gpu_seconds), max(memory_peak_bytes), sum(errors) FROM '{}' GROUP BY account"""


def stand_in_for_slurm():
    """Also makes the live files fresh."""
    (FOLDER / "bin").mkdir(exist_ok=True)
    now, jobs = int(time.time()), []
    stamp = [datetime.fromtimestamp(now - ago, timezone.utc).isoformat() for ago in (600, 0)]

    def job(raw, label, state, started, node, gpus):
        fields = [raw, label, state, "user", "account", "gpu", "normal", started, now, 600, node]
        return [*fields, f"cpu=1,gres/gpu={gpus}", "name"]

    for file in (RECORDS / "live").iterdir():
        live = json.loads(file.read_text())
        for it in live["jobs"]:
            it["started"], it["time"] = stamp
            jobs.append(job(it["job_id"], it["job_id"], "RUNNING", now - 600, live["node"], 2))
        file.write_text(json.dumps(live, separators=(",", ":")))
    started = next((RECORDS / f"jobs/{COUNT // 1000 + 1}").iterdir()).name.split(".")[2]
    answers = {
        "squeue": jobs,
        "sinfo": [[f"n{it}", "allocated", "gpu:8", "gpu:8(IDX:0-7)"] for it in range(2000)],
        f"sacct{COUNT}": [job(COUNT + it, f"{COUNT}_{it}", "COMPLETED", started, "n1", 1) for it in range(10_000)],
    }
    for name, rows in answers.items():
        (FOLDER / f"bin/{name}.txt").write_text("".join("".join(f"{it}\t" for it in row) + "\n" for row in rows))
    for name in "squeue", "sinfo", "sacct":
        (FOLDER / "bin" / name).write_text(STAND_IN)
        (FOLDER / "bin" / name).chmod(0o755)


def measure(*words, times=5):
    """The median seconds, and the most MiB."""
    runs = []
    for _ in range(times):
        began = time.monotonic()
        # A child of ours would count our own memory.
        timed = ["time", "--format=%M", f"--output={FOLDER}/memory", PROGRAM, *map(str, words)]
        subprocess.run(timed, stdout=subprocess.DEVNULL, check=True)
        runs.append((time.monotonic() - began, int((FOLDER / "memory").read_text()) / 1024))
    return f"{statistics.median(it[0] for it in runs):.2f} s | {max(it[1] for it in runs):.0f} MiB"


def compare_with_duckdb():
    import duckdb
    import pandas

    copy, history = FOLDER / "copy.parquet", f"{RECORDS}/history/*.parquet"
    duckdb.sql(f"COPY (SELECT * EXCLUDE (record) FROM '{history}') TO '{copy}'")
    seconds = []
    for _ in range(3):
        began = time.monotonic()
        duckdb.sql(QUERY.format(copy)).fetchall()
        seconds.append(time.monotonic() - began)
    rows = json.loads(subprocess.check_output([PROGRAM, "report", "--by=account", "--json"]))["rows"]
    ours = {row["account"]: (round(row["gpu_seconds"]), row["jobs"]) for row in rows}
    assert ours == {row[0]: (round(row[1]), row[2]) for row in duckdb.sql(QUERY.format(history)).fetchall()}
    frames = (pandas.read_parquet(it, columns=["gpu_seconds"]) for it in (RECORDS / "history").glob("*.parquet"))
    assert round(sum(it.gpu_seconds.sum() for it in frames)) == sum(it[0] for it in ours.values())
    return f"{statistics.median(seconds):.2f} s |"


def main():
    subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=ROOT, check=True)
    if not RECORDS.exists():
        RECORDS.mkdir(parents=True)
        maker = ["cargo", "run", "--quiet", "--release", "-p", "gpu-sampler-tests", "--bin", "year-of-records"]
        subprocess.run([*maker, RECORDS, str(COUNT)], cwd=ROOT, check=True)
    if not TOOLS.exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", "--target", TOOLS]
        subprocess.run([*install, "duckdb==1.4.1", "pandas", "pyarrow"], check=True)
    sys.path.append(str(TOOLS))
    os.environ["PATH"] = f"{FOLDER}/bin:{os.environ['PATH']}"
    os.environ |= {"GPU_SAMPLER_REPORT_DIR": str(RECORDS), "GPU_SAMPLER_STATE_DIR": f"{FOLDER}/state"}

    def row(title, figures):
        print(f"| {title} | {figures} |", flush=True)

    stand_in_for_slurm()
    (FOLDER / "bin/asked").unlink(missing_ok=True)
    counts = FOLDER / "calls"
    trace = ["strace", "-f", "-y", "-e", "trace=openat,read,statx,getdents64,close", "-o", counts]
    subprocess.run([*trace, PROGRAM, "top"], stdout=subprocess.DEVNULL, check=True)
    operations = sum("/live" in line and "resumed" not in line for line in counts.read_text().splitlines())
    questions = len((FOLDER / "bin/asked").read_text().split())
    written = sum(it.stat().st_size for it in (RECORDS / "live").iterdir()) / 30e6
    print(f"top makes {operations} calls on the folder and asks {questions} questions.")
    print(f"The live files take {written:.2f} MB a second.\n\n| Command | Time | Memory |\n|---|---|---|")
    row("`top`", measure("top"))
    row("`job`, for a plain job", measure("job", COUNT + 5000))
    row("`job`, for one that only the history has", measure("job", COUNT // 2))
    row("`job`, for an array of 10,000", measure("job", COUNT))
    row("`sweep` of those 10,000, unless an earlier run has swept them", measure("sweep", times=1))
    row("`sweep` with nothing new", measure("sweep"))
    row("`report --since 7d --no-sacct`", measure("report", "--since=7d", "--no-sacct"))
    row("`report --by account`", measure("report", "--by=account", times=3))
    row("The same sums in DuckDB, from its own copy", compare_with_duckdb())
    row("`report --by job --json`", measure("report", "--by=job", "--json", times=1))
    shutil.rmtree(FOLDER / "state")


main()
