"""With the hooks, `job` gives figures that are known in advance."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

from check import CGROUP, SLOWNESS, attempt, case, require, run, same, until
from driver import LISTS
from job import TASK, USER, Job
from node import CONFINED, cgroup, ours, pids

from .faults import stalled_file_system

PROGRAM = "/opt/stage/bin/gpu-sampler"
GIB, WATTS = 1 << 30, 70
# Both workers of a task on the first GPU, or on the third.
BOTH_MEMORY, BOTH_PERCENT = 2 * GIB, 60
TWO_TYPES = "Name=gpu Type=big File=/dev/nvidia0\nName=gpu Type=small File=/dev/nvidia[1-2]"


def uuid(index):
    return f"GPU-{index:08x}"


def start(node, gres="AutoDetect=nvml"):
    node.driver.change(strangers=[], reversed=True)
    Path("/etc/slurm/gres.conf").write_text(gres + "\n")
    node.start()


def record(job_id, check=bool, otherwise="there is no record"):
    """What `job --json` tells the job's owner, once that passes `check`."""

    def passes():
        found = json.loads(attempt(PROGRAM, "job", job_id, "--json", **USER).stdout or "{}")
        print(found)
        return found and check(found) and found

    return until(passes, otherwise)


def ended(job_id):
    return record(job_id, lambda found: found["state"] == "ended", "the record does not end")


def near(found, wanted, slack, what):
    is_near = found is not None and abs(found - wanted) <= slack
    require(is_near, f"{what} is wrong", f"found {found}", f"wanted {wanted}")


def work(job, percent=BOTH_PERCENT):
    """Keeps its workers on their GPUs for a while. Returns the SM-seconds of that much use."""
    began = time.monotonic()
    before = record(job.id)["elapsed_seconds"]
    record(job.id, lambda found: found["elapsed_seconds"] > before + 6, "the record stands still")
    for node in job.nodes:
        node.driver.change(workers=[])
    return (time.monotonic() - began) * percent / 100


def require_figures(found, used, sm_seconds):
    """`used` has the index of each of the job's GPUs, and whether it was used."""
    gpus = [(gpu["uuid"][:12], gpu["used"], gpu["held"]) for gpu in found["gpus"]]
    same(gpus, [(uuid(index), was, True) for index, was in used], "the GPUs are wrong")
    same((found["user"], found["partition"]), ("jobuser", "all"), "the owner is wrong")
    held = sum(gpu["gpu_seconds"] for gpu in found["gpus"])
    near(found["gpu_seconds"], held, 0.01, "the GPU time")
    near(found["sm_seconds"], sm_seconds, 0.1 * sm_seconds + SLOWNESS * bool(sm_seconds), "SM use")
    near(found["energy_joules"] / WATTS, held, 0.02 * held + SLOWNESS / 2, "the energy")
    require(found["coverage"] > 0.8, "too little is measured", found["problems"])


def require_slurms_time(job, found):
    seconds = int(job.record("elapsedraw")[job.id][0])
    near(found["elapsed_seconds"], seconds, 2 * SLOWNESS, "the job's length")


@case(stock=None, hooks=True, gpus=3)
def job_uses_one_of_three(node):
    # Slurm never polls, as after a user's --acctg-freq=task=0.
    node.configure(JobAcctGatherFrequency="task=0")
    start(node)
    job = Job([node], "sbatch", "--gres=gpu:3", gpus=(2, 2))
    sm_seconds = work(job)
    job.finish(memory=None)
    found = ended(job.id)
    require_figures(found, [(0, False), (1, False), (2, True)], sm_seconds)
    require_slurms_time(job, found)
    same(found["memory_peak_bytes"], BOTH_MEMORY, "the peak is wrong")
    require("2 of 3 GPUs were never used" in run(PROGRAM, "job", job.id, **USER), "no advice")
    findings = json.loads(attempt(PROGRAM, "doctor", "--json").stdout)["findings"]
    levels = [it["level"] for it in findings if it["check"] in ("hooks", "report_folder")]
    same(levels, ["ok", "ok"], "doctor finds fault")
    node.require_clean()
    same(node.log(), [], "noise in syslog")


def unused(node, gres, index):
    """Slurm gives out the first GPU of its list, which is this one of NVML's."""
    start(node, gres)
    job = Job([node], "sbatch", gpus=(None, None))
    if CGROUP:
        # The kernel knows which device the job has, and refuses it the others.
        command = ["srun", f"--jobid={job.id}", "--overlap", "cat", *Path("/dev").glob("nvidia?")]
        refused = re.findall(r"nvidia(\d): Operation not", attempt(*command, **USER).stderr)
        same({0, 1, 2} - set(map(int, refused)), {2 - index}, "the job has another device")
    work(job)
    job.finish(memory=None)
    require_figures(ended(job.id), [(index, False)], 0)


@case(stock=None, hooks=True, gpus=3)
def job_uses_none(node):
    unused(node, "AutoDetect=nvml", 0)


@case(stock=None, hooks=True, gpus=3)
def job_by_device_files(node):
    node.environment = {}
    unused(node, "Name=gpu File=/dev/nvidia[0-2]", 2)


@case(stock=None, hooks=True, gpus=3, gres="gpu:big:1,gpu:small:2")
def job_of_two_types(node):
    """The Prolog is told of only one of them."""
    start(node, TWO_TYPES)
    job = Job([node], "sbatch", "--gres=gpu:big:1,gpu:small:1", gpus=(None, None))
    work(job)
    job.finish(memory=None)
    require_figures(ended(job.id), [(1, False), (2, False)], 0)


@case(stock=None, hooks=True, gpus=3)
def job_after_a_gpu_is_gone(node):
    """The places are still those of the list that slurmd has, and not of one that it would make now."""
    start(node)
    node.driver.change(missing=[1])
    jobs = [Job([node], "sbatch", gpus=(None, None)) for _ in range(2)]
    kept = record(jobs[0].id, lambda found: found["gpus"])
    same([gpu["uuid"][:12] for gpu in kept["gpus"]], [uuid(0)], "the GPUs are wrong")
    gone = record(jobs[1].id, lambda found: found["elapsed_seconds"] > 2 and found["problems"])
    require({gpu["uuid"][:12] for gpu in gone["gpus"]} <= {uuid(1)}, "it guesses", gone)
    same(gone["coverage"], 0, "it guesses")


@case(stock=None, hooks=True, cgroups=("v2",), systemd=True)
def job_under_systemd(node):
    """The agent that a hook starts keeps slurmd neither from its limits nor from restarting."""
    node.driver.change(strangers=[])
    Path("/etc/slurm/cgroup.conf").write_text(CONFINED)
    until(lambda: attempt("systemctl", "is-active", "dbus").returncode == 0, "no systemd")
    run("systemctl", "restart", "slurmd")
    node.await_state("idle")
    limit = cgroup(*pids("slurmd"), "") / "memory.max"
    limit.write_text(str(GIB))
    job = Job([node], "sbatch", gpus=(0, 0))
    sm_seconds = work(job)
    same(limit.read_text().strip(), str(GIB), "slurmd loses its limit")
    same(cgroup(*ours("agent"), "").name, "system", "the agent is in slurmd's cgroup")
    run("systemctl", "restart", "slurmd")
    node.await_state("mixed")
    job.finish(memory=None)
    require_figures(ended(job.id), [(0, True)], sm_seconds)


@case(stock=None, hooks=True)
def job_without_proxy(node):
    node.environment = {}
    node.configure(JobAcctGatherParams="DisableGPUAcct")
    start(node)
    job = Job([node], "sbatch", gpus=(0, 0))
    sm_seconds = work(job)
    job.finish(memory=None)
    require_figures(ended(job.id), [(0, True)], sm_seconds)
    node.require_clean()


@case(stock=None, hooks=True)
def job_overlapping_steps(node):
    start(node)
    job = Job([node], "sbatch", gpus=(0, None))
    command = ["srun", f"--jobid={job.id}", "--overlap", "--ntasks=1", TASK, job.folder]
    began = time.monotonic()
    step = subprocess.Popen(command, stdin=subprocess.DEVNULL, **USER)
    until(lambda: len(job.workers()) == 4, "the step does not start")
    node.driver.change(workers=[(0, worker.pid) for worker in job.workers() if worker.number == 0])
    sm_seconds = (time.monotonic() - began) * BOTH_PERCENT / 200 + work(job)
    job.finish(memory=None)
    step.wait()
    found = ended(job.id)
    require_figures(found, [(0, True)], sm_seconds)
    same((found["memory_peak_bytes"], found["gpus"][0]["shared"]), (2 * GIB, False), "a wrong peak")


@case(stock=None, hooks=True, gpus=1, gres="gpu:1,shard:2")
def job_shards(node):
    start(node, "AutoDetect=nvml\nName=shard Count=2")
    busy = Job([node], "sbatch", "--gres=shard:1", gpus=(0, 0))
    idle = Job([node], "sbatch", "--gres=shard:1", gpus=(None, None))
    # The other is charged for the second or two before this one's Prolog, which must be a small part.
    record(idle.id, lambda found: found["elapsed_seconds"] > 16, "the record stands still")
    idle.finish(memory=None)
    # The other must go on working until this one's Epilog.
    idle = ended(idle.id)
    node.driver.change(workers=[])
    busy.finish(memory=None)
    busy = ended(busy.id)
    drawn = WATTS * busy["elapsed_seconds"]
    shares = busy["energy_share_joules"] + idle["energy_share_joules"]
    near(shares, drawn, 0.04 * drawn, "the sum of the shares")
    near(idle["energy_share_joules"] / idle["energy_joules"], 0.25, 0.04, "the idle job's share")
    require(busy["gpus"][0]["shared"] and idle["gpus"][0]["shared"], "the GPU is not shared")


@case(stock=None, hooks=True, peer=True)
def job_two_nodes(node):
    start(node)
    peer = node.start_peer()
    peer.driver.change(strangers=[])
    job = Job([node, peer], "srun", gpus=(0, 0))
    record(job.id, lambda found: len(found["nodes"]) == 2, "a running job lacks a node")
    sm_seconds = 2 * work(job)
    job.finish(memory=None)
    found = record(job.id, lambda found: found["state"] == "ended" and len(found["nodes"]) == 2)
    same([gpu["node"] for gpu in found["gpus"]], [node.name, peer.name], "the nodes are wrong")
    require(found["sm_seconds"] > sm_seconds - 2 * SLOWNESS, "SM use is wrong")
    require_figures(found, [(0, True), (0, True)], found["sm_seconds"])
    means = [gpu["sm_mean_percent"] for gpu in found["gpus"]]
    require(max(means) <= BOTH_PERCENT, "SM use is wrong")


@case(stock=None, hooks=True)
def job_array(node):
    start(node)
    script = node.folder / "batch.sh"
    script.write_text(
        "#!/bin/sh\n"
        f"until {PROGRAM} job --json | grep -q '\"used\":false'; do sleep 0.5; done 2>/dev/null\n"
        f"{PROGRAM} job\n"
    )
    options = ["--parsable", "--array=1-2", "--gres=gpu:1", f"--nodelist={node.name}"]
    array = run("sbatch", *options, "--output=/tmp/%a.out", script, **USER)
    found = [ended(f"{array}_{task}") for task in (1, 2)]
    same({it["job_id"] for it in found} & {array}, {array}, "no task has the array's id")
    require(found[0]["job_id"] != found[1]["job_id"], "two tasks have one record")
    for task, it in enumerate(found, 1):
        output = Path(f"/tmp/{task}.out").read_text()
        require(f"Job {it['job_id']} of jobuser" in output, "a job cannot see itself", output)


@case(stock=None, hooks=True)
def job_requeued_and_cancelled(node):
    start(node)
    job = Job([node], "sbatch", "--requeue", gpus=(0, 0))
    sm_seconds = work(job)
    run("scontrol", "requeue", job.id)
    first = ended(job.id)
    # Slurm refuses a start in the second in which the last run was killed.
    update = ["scontrol", "update", f"job={job.id}", "StartTime=now+3"]
    until(lambda: attempt(*update).returncode == 0, "the job is not pending")
    until(lambda: len(job.workers()) == 4, "the job does not run again")
    node.driver.change(workers=[(0, worker.pid) for worker in job.workers()[2:]])
    sm_seconds += work(job)
    run("scancel", job.id)
    found = record(job.id, lambda found: found["state"] == "ended" and found["restarts"] == 1)
    require_figures(found, [(0, True)], sm_seconds)
    same(found["started"], first["started"], "the first run is lost")
    node.require_clean()


@case(stock=None, hooks=True)
def job_outlives_its_agent(node):
    start(node)
    job = Job([node], "sbatch", gpus=(0, 0))
    began = time.monotonic()
    record(job.id, lambda found: found["sm_seconds"], "nothing is measured")
    os.kill(*ours("agent"), signal.SIGKILL)
    sm_seconds = (time.monotonic() - began) * BOTH_PERCENT / 100 + work(job)
    job.finish(memory=None)
    found = ended(job.id)
    require_figures(found, [(0, True)], sm_seconds)
    require_slurms_time(job, found)
    node.require_clean()


@case(stock=None, hooks=True)
def job_without_epilog(node):
    Path("/etc/slurm/slurm.conf").write_text(
        re.sub("Epilog=.*", "Epilog=/bin/true", Path("/etc/slurm/slurm.conf").read_text())
    )
    start(node)
    job = Job([node], "sbatch", gpus=(0, 0))
    work(job)
    job.finish(memory=None)
    found = ended(job.id)
    require_slurms_time(job, found)
    require(found["coverage"] > 0.8, "too little is measured", found["problems"])
    node.require_clean()


def short_job(node, afterwards="idle"):
    """Its id. It has run, and no hook has drained the node."""
    options = ["--gres=gpu:1", f"--nodelist={node.name}"]
    job_id = run("srun", "--quiet", *options, "printenv", "SLURM_JOB_ID", **USER)
    node.await_state(afterwards)
    return job_id


@case(stock=None, hooks=True)
def job_beside_faults(node):
    """Each hook is run by a script that fails, and so drains the node, if the hook is late."""
    for hook in "prolog", "epilog":
        script = Path(f"/usr/local/bin/{hook}")
        script.write_text(f"#!/bin/sh\nexec /usr/bin/timeout {SLOWNESS} {PROGRAM}-{hook}\n")
        script.chmod(0o755)
    configuration = Path("/etc/slurm/slurm.conf")
    configuration.write_text(configuration.read_text().replace(f"{PROGRAM}-", "/usr/local/bin/"))
    stalled_file_system("/run/stalled")
    start(node)
    for call, action in (LISTS, '"segfault"'), (LISTS, '"hang"'), ("nvmlInit*", '"abort"'):
        node.driver.fail(call, action)
        same(ended(short_job(node))["efficiency"], None, "a figure is made up")
    node.driver.change(faults="")

    holder = Job([node], "sbatch", gpus=(None, None))
    stopped = [*ours("guard"), *ours("agent")]
    for pid in stopped:
        os.kill(pid, signal.SIGSTOP)
    job_id = short_job(node, "mixed")
    os.kill(stopped[0], signal.SIGCONT)
    ended(job_id)
    holder.finish(memory=None)

    Path("/etc/gpu-sampler.conf").write_text("GPU_SAMPLER_REPORT_DIR=/run/stalled/records\n")
    for _ in range(2):
        short_job(node)
    node.driver.fail(LISTS, '{ block-on = "/run/stalled/file" }')
    short_job(node)

    def waiting():
        return json.loads(run(PROGRAM, "status", "--json"))["waiting_records"]

    until(lambda: waiting() >= 3, "records do not wait")


@case(stock=None, hooks=True)
def job_private(node):
    Path("/run/records").mkdir()
    settings = "GPU_SAMPLER_REPORT_DIR=/run/records\nGPU_SAMPLER_PRIVATE_RECORDS=1\n"
    Path("/etc/gpu-sampler.conf").write_text(settings)
    start(node)
    job = Job([node], "sbatch", gpus=(0, 0))
    other = {"user": "nobody", "group": "nogroup", "extra_groups": []}
    record(job.id)
    same(attempt(PROGRAM, "job", job.id, **other).returncode, 1, "another user sees a running job")
    job.finish(memory=None)
    ended(job.id)
    same(attempt(PROGRAM, "job", job.id, **other).returncode, 1, "another user sees its record")
    (path,) = Path("/run/records/jobs").glob("*/*")
    require(attempt("truncate", "-s0", path, **USER).returncode, "the owner can change its record")
