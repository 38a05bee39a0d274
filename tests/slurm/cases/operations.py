"""What an admin does with `status`, `off`, `doctor` and the steps' records."""

import json
import os
import time
from pathlib import Path

import driver
from check import PATIENCE, SLOWNESS, attempt, case, require, run, same, until
from crowd import SAMPLER, status
from job import MEMORY, PERCENT, USER, Job
from node import nvml_libraries, ours, pids, read_proc

from .faults import stalled_file_system

# The node's two GPUs at the simulator's default power draw.
WATTS = 140
MOST_STUCK = 8
OPENAT = "257 "


def await_client(job, wanted, otherwise):
    def found():
        steps = (c for c in status()["clients"] if f"{c['job_id']}.{c['step_id']}" == job.step)
        return next(filter(wanted, steps), None)

    return until(found, otherwise)


def is_measured(client):
    usage = client["usage"]
    return (usage["memory_bytes"], usage["sm_percent"]) == (2 * MEMORY, 2 * PERCENT)


def start_recording(node, folder):
    # A step is accounted for only where every listed pid can be looked up.
    node.driver.change(strangers=[(1, *driver.STRANGER[1:])])
    node.environment["GPU_SAMPLER_REPORT_DIR"] = str(folder)
    node.start()


@case(stock=None)
def operations(node):
    folder = Path("/var/records")
    folder.mkdir()
    start_recording(node, folder)
    job = Job([node], "srun")
    await_client(job, is_measured, "status does not show the step")
    run(SAMPLER, "doctor", "--require-proxy")

    crash = f'"segfault"\nafter = {len(node.driver.calls("GetCount")) + 1}\ntimes = 1'
    node.driver.fail("nvmlDeviceGetCount*", crash)
    client = await_client(job, lambda client: client["last_fault"], "status hides the crash")
    require("SIGSEGV" in client["last_fault"]["message"], "status does not say why")
    metric = f'client_faults_total{{job_id="{job.id}",step_id="0",client="{client["pid"]}.0"}} 1'
    require(metric in run(SAMPLER, "status", "--prometheus"), "the metrics hide the crash")

    for command in ["off"], ["on"]:
        require(attempt(SAMPLER, *command, **USER).returncode == 2, "a user works the switch")
    run(SAMPLER, "off", "--wait", "--timeout", PATIENCE)
    paused = time.monotonic()
    everyone = (pid for pid in os.listdir("/proc") if pid.isdigit())
    same([pid for pid in everyone if "driver" in nvml_libraries(pid)], [], "the driver is held")
    # Longer than a new sampler can look back.
    until(lambda: time.monotonic() - paused > 4, "time stands still")
    pause = time.monotonic() - paused
    run(SAMPLER, "on")
    await_client(job, is_measured, "sampling does not resume")
    job.finish()
    node.require_clean()
    same(status()["clients"], [], "an entry is stale")

    name = f"{job.step}.{node.name}.json"
    # From 25.05, Slurm polls for the extern step too.
    same([it for it in os.listdir(folder) if ".extern." not in it], [name], "there is no record")
    record = json.loads((folder / name).read_text())
    print(record)
    same(record["memory_peak_bytes"], 2 * MEMORY, "the peak is wrong")
    elapsed, energy = record["elapsed_seconds"], record["energy_joules"]
    measured = elapsed * record["coverage"]
    require(0 < measured < elapsed - pause + 1.5, "the coverage is wrong", record, pause)
    # The counter runs on through the pause, and may be off by 0.15 s at each end.
    least, most = WATTS * max(pause, measured - 3), WATTS * (elapsed + 0.3)
    require(least < energy < most, "the energy is wrong", record)
    require("off" in [problem["kind"] for problem in record["problems"]], "the gap is unexplained")


def run_steps(node, count):
    """Steps that last just one poll, in one job, several at a time. Each must print just its own line."""
    step = "srun --quiet --overlap --ntasks=1 --gres=gpu:1 sh -c 'sleep 1.5; echo ran'"
    script = f"seq {count} | xargs -P 12 -I % {step}"
    job = ["salloc", "--quiet", "--gres=gpu:1", "--nodelist", node.name, "sh", "-c", script]
    done = attempt(*job, timeout=3 * PATIENCE, **USER)
    same((done.returncode, done.stdout + done.stderr), (0, "ran\n" * count), "a step fails")
    node.await_state("idle")


def in_the_kernel():
    """Our processes that wait for the stalled file system."""
    return [pid for pid in pids("gpu-sampler") if read_proc(pid, "syscall").startswith(OPENAT)]


@case(stock=None)
def full_disk(node):
    os.mkdir("/run/full")
    run("mount", "-t", "tmpfs", "-o", "size=4k", "tmpfs", "/run/full")
    Path("/run/full/filler").write_bytes(bytes(4096))
    start_recording(node, "/run/full")
    job = Job([node], "srun")
    await_client(job, is_measured, "status does not show the step")
    job.await_usage()
    job.finish()
    until(lambda: node.log("records wait on this node"), "syslog is not told")
    os.unlink("/run/full/filler")
    run("mount", "-o", "remount,size=1m", "/run/full")
    node.require_clean()
    (path,) = [it for it in Path("/run/full").iterdir() if ".extern." not in it.name]
    same(json.loads(path.read_text())["memory_peak_bytes"], 2 * MEMORY, "the record is wrong")


@case(stock=None)
def hung_disk(node):
    stalled_file_system("/run/stalled")
    start_recording(node, "/run/stalled")
    run_steps(node, MOST_STUCK + 4)
    outbox = Path("/var/lib/gpu-sampler/outbox1")
    until(lambda: len(list(outbox.glob("[0-9]*"))) >= MOST_STUCK + 4, "records do not wait on disk")
    until(lambda: len(ours("deliver")) == 1, "couriers pile up")


@case(stock=None)
def stuck_cap(node):
    stalled_file_system("/run/stalled")
    node.driver.fail(driver.LISTS, '{ block-on = "/run/stalled/file" }')
    node.environment["GPU_SAMPLER_TIMEOUT"] = f"{SLOWNESS}s"
    node.start()
    run_steps(node, 50)
    same(len(in_the_kernel()), 2, "the agent's stuck samplers are not capped")
    # Each of these is a client of its own.
    for _ in range(MOST_STUCK):
        last = attempt(SAMPLER, "--once", f"--timeout={SLOWNESS}s")
    require("have not come back" in last.stdout + last.stderr, "the cap is not named", last)
    same(len(in_the_kernel()), MOST_STUCK, "stuck samplers are not capped")
    stuck = until(lambda: status()["stuck_pids"], "status hides them")
    same(stuck, sorted(in_the_kernel()), "status hides some")
    waited = attempt(SAMPLER, "off", "--wait", "--timeout=1s")
    named = all(f"pid {pid} " in waited.stderr for pid in stuck)
    require(waited.returncode == 1 and named, "off does not name them", waited)
