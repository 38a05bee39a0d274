#!/usr/bin/env python3
"""Fills a folder with the records of a made-up cluster, for `job`, `top`, `report` and `sweep` to read."""

import argparse
import json
import random
import time
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path
from typing import Any

GIB = 1 << 30
# Each with its GiB and its watts when busy.
TYPES = [("H100", 80, 700), ("A100", 40, 400), ("L40S", 48, 350)]
ACCOUNTS = ["vision", "language", "physics", "biology", "climate"]
USERS = 20


@dataclass
class Job:
    id: int
    user: int
    node: int
    started: int
    seconds: int
    is_running: bool
    percents: list[int]
    gibibytes: float
    coverage: float
    errors: int


def stamp(second: int) -> str:
    return datetime.fromtimestamp(second, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def make_job(number: int, started: int, now: int, dice: random.Random) -> Job:
    user = int(USERS * dice.random() ** 2)
    usual = max(0, min(100, int(dice.gauss(25 + 17 * (user % 5), 18))))
    count = dice.choice([1, 1, 1, 2, 4, 8])
    uses_one = dice.random() < 0.12
    seconds = min(int(dice.lognormvariate(8, 1.5)) + 30, 4 * 86_400)
    node = dice.randrange(48)
    return Job(
        id=number,
        user=user,
        node=node,
        started=started,
        seconds=min(seconds, now - started),
        is_running=started + seconds > now,
        percents=[0 if uses_one and index else usual for index in range(count)],
        gibibytes=min(dice.lognormvariate(2.6, 1), TYPES[node % 3][1]),
        coverage=0.4 if dice.random() < 0.04 else 1,
        errors=int(node == 7 and dice.random() < 0.05),
    )


def gpu_record(job: Job, index: int) -> dict[str, Any]:
    (name, gibibytes, watts), percent = TYPES[job.node % 3], job.percents[index]
    joules = job.seconds * (70 + (watts - 70) * percent / 100)
    held = int(job.gibibytes * GIB) * bool(percent)
    return {
        "node": f"gpu{job.node:02}",
        "index": index,
        "uuid": f"GPU-{job.node:04}{index:04}",
        "name": f"Simulated {name}",
        "gpu_type": name,
        "held": True,
        "held_share": 1,
        "used": percent > 0,
        "shared": False,
        "gpu_seconds": job.seconds,
        "coverage": job.coverage,
        "sm_mean_percent": percent,
        "sm_seconds": job.seconds * job.coverage * percent / 100,
        "sm_measured_seconds": job.seconds * job.coverage,
        "memory_peak_bytes": held,
        "memory_total_bytes": gibibytes * GIB,
        "energy_joules": joules,
        "energy_share_joules": joules,
        "sm_percent": percent if job.is_running else None,
        "memory_bytes": held if job.is_running else None,
        "idle_for_seconds": job.seconds * (not percent) if job.is_running else None,
        "ecc_uncorrected_errors": job.errors * (index == 0),
        "timeline": [percent] * 32,
    }


def record(job: Job) -> dict[str, Any]:
    gpus = [gpu_record(job, index) for index in range(len(job.percents))]
    added = ["gpu_seconds", "sm_seconds", "sm_measured_seconds", "memory_peak_bytes"]
    added += ["energy_joules", "energy_share_joules"]
    return {
        "schema": 1,
        "source": "simulated",
        "job_id": str(job.id),
        "user": f"user{job.user:02}",
        "uid": 2000 + job.user,
        "account": ACCOUNTS[job.user % len(ACCOUNTS)],
        "partition": "gpu",
        "state": "running" if job.is_running else "ended",
        "nodes": [gpus[0]["node"]],
        "restarts": 0,
        "started": stamp(job.started),
        "time": stamp(job.started + job.seconds),
        "elapsed_seconds": job.seconds,
        "coverage": job.coverage,
        **{key: sum(gpu[key] for gpu in gpus) for key in added},
        "gpus": gpus,
        "problems": [],
        "timeline": [sum(job.percents)] * 32,
        "recent": [sum(job.percents)] * 16 if job.is_running else None,
    }


def write(path: Path, document: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="a new or empty one")
    parser.add_argument("--days", type=int, default=30)
    parser.add_argument("--jobs-a-day", type=int, default=300)
    given = parser.parse_args()
    if given.folder.exists() and any(given.folder.iterdir()):
        parser.error("the folder is not empty, and made-up records must not mix with real ones")
    now, dice = int(time.time()), random.Random(1)
    count = given.days * given.jobs_a_day
    running: dict[str, list[dict[str, Any]]] = {}
    for number in range(count):
        job = make_job(1000 + number, now - (count - number) * 86_400 // given.jobs_a_day, now, dice)
        made = record(job)
        (node,) = made["nodes"]
        write(given.folder / f"jobs/{job.id // 1000}/{job.id}.{node}.{job.started}.0.json", made)
        if job.is_running:
            running.setdefault(node, []).append(made)
    for node, jobs in running.items():
        live = {"schema": 1, "node": node, "time": stamp(int(time.time())), "jobs": jobs}
        write(given.folder / f"live/{node}.json", live)
    print(f"Made {count} jobs. `top` takes those that are running for silent after two minutes.")


main()
