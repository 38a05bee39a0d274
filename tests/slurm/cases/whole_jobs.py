"""What `job` and `top` tell a user: arrays, heterogeneous jobs, the host, and the cluster now."""

import json
import os
import time
from pathlib import Path

from check import SLOWNESS, case, require, run, same, until
from job import USER, Job

from .blame import busy_job
from .jobs import GIB, PROGRAM, near, record, start

MIB = 1 << 20
CROWDED = ["--partition=crowded", "--mem=8"]
NAME = "a|b\n1|2|\x1b[2J"


def submit(node, script, *options):
    """The job's id. Its script writes its pid to /tmp/pid-NAME, and gets its input there."""
    path = Path(f"/tmp/script-{time.monotonic_ns()}")
    path.write_text(f"#!/bin/sh\n{script}\n")
    usual = ["--parsable", f"--nodelist={node.name}", "--output=/tmp/%j.out"]
    return run("sbatch", *usual, *options, path, **USER)


def pid_of(name):
    path = Path(f"/tmp/pid-{name}")
    return int(until(lambda: path.exists() and path.read_text().split(), "the job does not start")[0])


def put_to_work(node, name, percent):
    """Lists that process on the first GPU of its job."""
    pid = pid_of(name)
    gpu = int(Path(f"/tmp/pid-{name}").read_text().split()[1].split(",")[0])
    node.driver.figures[pid] = (GIB, percent)
    node.driver.change(workers=[*node.driver.workers, (gpu, pid)])


def waits(name):
    return f"echo $$ $SLURM_JOB_GPUS >/tmp/pid-{name}; until [ -e /tmp/release ]; do sleep 0.2; done"


def final(job_id):
    return json.loads(run(PROGRAM, "job", job_id, "--wait", "--json", **USER))


@case(stock=None, hooks=True, gpus=4)
def whole_array(node):
    start(node)
    options = [*CROWDED, "--gres=gpu:1", "--array=1-4", f"--job-name={NAME}"]
    array = submit(node, waits("$SLURM_ARRAY_TASK_ID"), *options)
    for task in 1, 2, 3:
        pid_of(task)
    put_to_work(node, 4, 90)
    # A length of time is what is tested, here and below.
    time.sleep(12 * SLOWNESS)
    running = record(array, lambda found: found["tasks"] == 4)
    require(running["age_seconds"] is not None and running["slurm_state"] == "RUNNING", "a wrong state")
    Path("/tmp/release").touch()
    found = final(array)
    near(found["efficiency"], 0.22, 0.04, "the array's efficiency")
    facts = [found[key] for key in ("tasks", "name", "qos", "slurm_state", "array_job_id")]
    # The database keeps some characters out of a name.
    same(facts, [4, found["name"], "normal", "COMPLETED", array], "Slurm's facts are wrong")
    require(found["name"].startswith("a|b"), "the name is wrong", found["name"])
    same(final(f"{array}_[1-2]")["tasks"], 2, "a range of tasks is wrong")
    same(final(f"{array}_4.batch")["array_task_id"], 4, "one task is wrong")
    screen = run(PROGRAM, "job", array, **USER)
    print(screen)
    require("4 tasks" in screen and f"{array}_1 " in screen and "\x1b" not in screen, "a wrong screen")


@case(stock=None, hooks=True, peer=True)
def whole_heterogeneous(node):
    start(node)
    other = [f"--nodelist={node.start_peer().name}", "--gres=gpu:2"]
    leader = submit(node, waits("leader"), "--gres=gpu:1", ":", *other)
    put_to_work(node, "leader", 90)
    time.sleep(15)
    Path("/tmp/release").touch()
    found = final(leader)
    same((found["tasks"], len(found["gpus"])), (2, 3), "a part is missing")
    near(found["efficiency"], 0.32, 0.06, "the efficiency")
    same(len(final(f"{leader}+1")["gpus"]), 2, "one part is wrong")


LOAD = """
import glob, mmap, os, sys, time
print(os.getpid(), file=open(f"/tmp/pid-{sys.argv[1]}", "w"), flush=True)
shared = mmap.mmap(-1, 64 << 20)
for page in range(0, len(shared), 4096):
    shared[page] = 1
own = b"x" * (128 << 20)
until = time.time() + SECONDS
if os.fork() == 0:
    # The child fills the page cache, so that a slow disk does not hold up the busy core.
    for name in glob.glob("/base/usr/lib/x86_64-linux-gnu/*.so*") + glob.glob("/base/usr/sbin/*"):
        with open(name, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            while file.read(1 << 20):
                pass
    time.sleep(max(0, until - time.time()))
    os._exit(0)
while time.time() < until:
    pass
os.wait()
"""


def give_a_core(pid):
    """A job on a real node has its core to itself, and this machine may be busy with other things."""
    os.setpriority(os.PRIO_PROCESS, pid, -20)
    # Where the kernel groups processes by session, only the group's priority counts against others.
    if (group := Path(f"/proc/{pid}/autogroup")).exists():
        group.write_text("-20")


@case(stock=None, hooks=True, alone=True)
def host_use(node):
    """One core is busy, and 192 MiB are in use, of which a second process shares all."""
    start(node)
    Path("/tmp/load.py").write_text(LOAD.replace("SECONDS", "16"))
    script = "echo $$ $SLURM_JOB_GPUS >/tmp/pid-host; python3 /tmp/load.py batch; srun python3 /tmp/load.py step"
    job_id = submit(node, script, "--gres=gpu:1", "--mem=512")
    put_to_work(node, "host", 10)
    for name in "batch", "step":
        give_a_core(pid_of(name))
    until(lambda: not run("squeue", "--noheader", "-j", job_id), "the job never ends", 70 * SLOWNESS)
    found = final(job_id)
    minutes, seconds = run("sacct", "-nP", "--format=totalcpu", "-j", job_id).split()[0].split(":")
    near(found["cpu_seconds"], 60 * int(minutes) + float(seconds), 2 * SLOWNESS, "the CPU time")
    near(found["host_memory_peak_bytes"] / MIB, 205, 20, "the host's memory")
    same((found["cpus"], found["host_memory_limit_bytes"]), (1, 512 * MIB), "the limits are wrong")
    print(run(PROGRAM, "job", job_id))
    same([it["kind"] for it in found["advice"]], ["cpu_bound"], "the advice is wrong")


def top():
    return json.loads(run(PROGRAM, "top", "--json", **USER))


@case(stock=None, hooks=True, alone=True, on_request=True, peer=True, gpus=5, gres="gpu:5,shard:20", patience=8, settings="SlurmdTimeout=240")
def top_counts(node):
    gres = "AutoDetect=nvml\nName=shard Count=20"
    start(node, gres)
    peer = node.start_peer(5, gres)
    busy, idle, suspended = (busy_job(node, it, gpu=gpu) for gpu, it in enumerate([80, 0, 50]))
    Job([node], "sbatch", *CROWDED, "--gres=shard:1", gpus=(None, None))
    lost = Job([peer], "sbatch", *CROWDED, gpus=(None, None))
    run("scontrol", "suspend", suspended.id)
    counts = {"installed": 10, "down": 0, "free": 5.75, "idle": 2.25, "busy": 1, "suspended": 1}
    until(lambda: print(top()["gpus"]) or top()["gpus"] == counts | {"unmeasured": 0}, "the counts are wrong", 90)

    run("scontrol", "update", f"node={node.name}", "state=drain", "reason=test")
    peer.machine.kill()
    counts |= {"down": 5.75, "free": 0, "idle": 1.25, "unmeasured": 1}
    until(lambda: print(top()["gpus"]) or top()["gpus"] == counts, "a dead node is counted wrongly", 200)
    print(run(PROGRAM, "top", **USER))
    same(top()["jobs"][0]["job_id"], idle.id, "the most idle job is not the first")
    listed = json.loads(run(PROGRAM, "top", "--json", "--me", "--idle=1min", **USER))["jobs"]
    require(not {busy.id, suspended.id, lost.id} & {it["job_id"] for it in listed}, "too many are idle")
    same(len(listed), 2, "too few are idle")
