"""What the nodes ask of the controller, as `sdiag` counts it. Nothing else asks meanwhile."""

import re
import time
from collections import Counter
from pathlib import Path

from check import case, require, run, same, until
from job import USER
from node import RECORDS

from .jobs import TWO_TYPES, start

ONE_JOB = "REQUEST_JOB_INFO_SINGLE"
# The lists of all jobs, steps and nodes, and the whole configuration.
LISTS = "REQUEST_((JOB|JOB_USER|JOB_STEP|NODE|BUILD)_INFO|JOB_STATE)"
ALLOCATIONS, SHORT_JOBS = 24, 20


def requests():
    counts = re.findall(r"^\s+(REQUEST_\w+)\s+\(\s*\d+\)\s+count:(\d+)", run("sdiag"), re.MULTILINE)
    return Counter({name: int(count) for name, count in counts})


def questions_since(before):
    """How many were about one job. None may have been for a list."""
    new = requests() - before
    print(new)
    require(new, "sdiag counts nothing")
    same([name for name in new if re.fullmatch(LISTS, name)], [], "a whole list is fetched")
    # squeue gets the partitions with each answer. scontrol would get every node instead.
    require(new["REQUEST_PARTITION_INFO"] <= new[ONE_JOB], "partitions are fetched for no question")
    return new[ONE_JOB]


def run_jobs(node, count, gres):
    options = ["--quiet", "--partition=crowded", "--mem=8", f"--nodelist={node.name}", gres]
    for _ in range(count):
        job_id = run("srun", *options, "sh", "-c", "sleep 0.3; echo $SLURM_JOB_ID", **USER)

    def has_ended():
        files = Path(RECORDS, "jobs").glob(f"*/{job_id}.{node.name}.*")
        return any('"state":"ended"' in file.read_text() for file in files)

    until(has_ended, "the record does not end")


def allocate_shards(node):
    start(node, "AutoDetect=nvml\nName=shard Count=32")
    before = requests()
    options = ["--no-shell", "--partition=crowded", "--mem=8", f"--nodelist={node.name}"]
    for _ in range(ALLOCATIONS):
        run("salloc", *options, "--gres=shard:1", **USER)
    return before


@case(stock=None, hooks=True, alone=True, gpus=1, gres="gpu:1,shard:32")
def questions_about_shards(node):
    began = time.monotonic()
    before = allocate_shards(node)
    run_jobs(node, SHORT_JOBS, "--gres=shard:1")
    seconds = time.monotonic() - began
    asked = questions_since(before)
    # Each job costs one for its share. An allocation costs one more after 20 s, and then one a minute.
    allowed = SHORT_JOBS + ALLOCATIONS * (1 + (seconds + 40) // 60)
    require(asked <= allowed, "the controller is asked too often", asked)
    run("scancel", "--user=jobuser")


@case(stock=None, hooks=True, alone=True, on_request=True, gpus=1, gres="gpu:1,shard:32")
def questions_over_minutes(node):
    before = allocate_shards(node)
    # A rate is what is tested.
    time.sleep(130)
    asked = questions_since(before)
    require(2 * ALLOCATIONS <= asked <= 3 * ALLOCATIONS, "the rate is wrong", asked)
    run("scancel", "--user=jobuser")


@case(stock=None, hooks=True, alone=True, gpus=3, gres="gpu:big:1,gpu:small:2")
def questions_about_types(node):
    start(node, TWO_TYPES)
    before = requests()
    run_jobs(node, 4, "--gres=gpu:2")
    asked = questions_since(before)
    require(4 <= asked <= 5, "the controller is not asked once for each job", asked)
