"""An idle job is tied to the GPUs that it holds, however gres.conf names them and whenever it changes."""

import json
import os
import signal
import stat
from pathlib import Path

from check import attempt, case, require, run, same, until
from job import USER, Job

from .amd import use_amd
from .jobs import PROGRAM, TWO_TYPES, ended, near, record, start, uuid

GRES = Path("/etc/slurm/gres.conf")


def held(job_id):
    """The GPUs of a job that has ended, by the start of their UUIDs. Its record must be sure of them."""
    found = ended(job_id)
    require("tied" not in str(found["problems"]), "a GPU is not tied", found["problems"])
    require(all(gpu["held"] for gpu in found["gpus"]), "a GPU is not held", found["gpus"])
    return [gpu["uuid"][:12] for gpu in found["gpus"]]


def submit(node, *options):
    place = ["--parsable", f"--nodelist={node.name}", "--output=/dev/null"]
    return run("sbatch", *place, *options, "--wrap=sleep 2", **USER)


def finding(check, *options):
    findings = json.loads(attempt(PROGRAM, "doctor", "--json", *options).stdout)["findings"]
    return next((it for it in findings if it["check"] == check), {"level": None, "message": ""})


def require_verdict(level):
    same(finding("gpu_list")["level"], level, "doctor is wrong")


@case(stock=None, hooks=True)
def gres_reordered(node):
    """slurmd keeps its pid as it reloads, and until then it keeps its order."""
    lines = ["Name=gpu File=/dev/nvidia0\n", "Name=gpu File=/dev/nvidia1\n"]
    node.configure(DebugFlags="NO_CONF_HASH,Gres")
    start(node, "".join(lines))
    same(held(submit(node, "--gres=gpu:1")), [uuid(1)], "the GPU is wrong")
    GRES.write_text("".join(reversed(lines)))
    same(held(submit(node, "--gres=gpu:1")), [uuid(1)], "an edit counts before it is loaded")

    def loads():
        return (node.folder / "slurmd.log").read_text().count("Gres Name=gpu")

    before = loads()
    # This is what `scontrol reconfigure` has each slurmd do.
    node.slurmd.send_signal(signal.SIGHUP)
    until(lambda: loads() >= before + 2, "slurmd does not reload")
    same(held(submit(node, "--gres=gpu:1")), [uuid(0)], "the order is stale")


@case(stock=None, hooks=True, gpus=3)
def gres_edited(node):
    """The job holds two GPUs of three, and uses one at 60%."""
    start(node, "Name=gpu File=/dev/nvidia[0-2]")
    run("srun", f"--nodelist={node.name}", "sleep", "2", **USER)
    GRES.write_text(GRES.read_text() + "# A comment.\n")
    job = Job([node], "sbatch", "--gres=gpu:2", gpus=(2, 2))
    require_half(job)
    require_verdict("ok")
    job.finish(memory=None)
    same(held(job.id), [uuid(1), uuid(2)], "the GPUs are wrong")


def require_half(job):
    """Over some seconds of its work, the efficiency is half of its one GPU's use."""
    first = record(job.id, lambda found: found["sm_seconds"], "nothing is measured")
    later = first["elapsed_seconds"] + 4
    last = record(job.id, lambda found: found["elapsed_seconds"] > later, "the record stands still")
    work, time = (last[key] - first[key] for key in ("sm_seconds", "sm_measured_seconds"))
    near(work / time, 0.3, 0.04, "the efficiency")
    near(last["efficiency"], last["sm_seconds"] / last["sm_measured_seconds"], 0.01, "the ratio")


@case(stock=None, hooks=True, gpus=3)
def gres_of_other_devices(node):
    """Slurm takes any device for a GPU. We cannot tie such a one, and say so."""
    for minor in range(3):
        os.mknod(f"/dev/other{minor}", stat.S_IFCHR | 0o666, os.makedev(240, minor))
    start(node, "Name=gpu File=/dev/other[0-2]")
    job = Job([node], "sbatch", "--gres=gpu:2", gpus=(2, 2))
    require_half(job)
    require_verdict("warning")
    job.finish(memory=None)
    require("cannot be tied" in str(ended(job.id)["problems"]), "the record hides it")
    require("keeps its GPU" not in run(PROGRAM, "job", job.id, **USER), "the job is praised")


@case(stock=None, hooks=True)
def gres_links(node):
    Path("/dev/by-slot").mkdir()
    for name, minor in ("left7", 1), ("right3", 0):
        Path("/dev/by-slot", name).symlink_to(f"/dev/nvidia{minor}")
    start(node, "Name=gpu File=/dev/by-slot/left7\nName=gpu File=/dev/by-slot/right3")
    same(held(submit(node, "--gres=gpu:1")), [uuid(0)], "the GPU is wrong")
    require_verdict("ok")


@case(stock=None, hooks=True)
def gres_cards(node):
    use_amd(node)
    node.driver.change(strangers=[])
    for minor in range(2):
        os.mknod(f"/dev/dri/card{minor}", stat.S_IFCHR | 0o666, os.makedev(226, minor))
    both = "MultipleFiles=/dev/dri/card0,/dev/dri/renderD128"
    GRES.write_text(f"Name=gpu File=/dev/dri/card1\nName=gpu {both}\n")
    node.start()
    for count, wanted in (1, ["2"]), (2, ["1", "2"]):
        job_id = submit(node, f"--gres=gpu:{count}")
        held(job_id)
        same([gpu["uuid"][-1] for gpu in ended(job_id)["gpus"]], wanted, "the GPUs are wrong")


@case(stock=None, hooks=True, gpus=3, gres="gpu:big:1,gpu:small:2")
def gres_without_a_type(node):
    start(node, TWO_TYPES)
    same(len(held(submit(node, "--gres=gpu:1"))), 1, "the GPUs are wrong")
    # Its name looks like a line of scontrol's.
    name = f"x\n     Nodes={node.name} CPU_IDs=0 Mem=0 GRES=gpu:big:1(IDX:0)"
    everything = submit(node, "--gres=gpu:3", "--job-name", name)
    same(held(everything), [uuid(0), uuid(1), uuid(2)], "the GPUs are wrong")
    array = submit(node, "--gres=gpu:1", "--array=1-2")
    first, second = (held(f"{array}_{task}") for task in (1, 2))
    require(len(first) == len(second) == 1, "the GPUs of an array are wrong", first, second)
    require_verdict("ok")


@case(stock=None, hooks=True, gres="gpu:2,shard:4")
def gres_shards_of_two_gpus(node):
    """Slurm keeps a list of its own for shards, and the Prolog's place is in that."""
    start(node, "Name=gpu File=/dev/nvidia1\nName=gpu File=/dev/nvidia0\nName=shard Count=4")
    jobs = [Job([node], "sbatch", "--gres=shard:2", gpus=(None, None)) for _ in range(2)]
    for job in jobs:
        job.finish(memory=None)
    same([held(job.id) for job in jobs], [[uuid(0)], [uuid(1)]], "the GPUs are wrong")
    same(held(submit(node, "--exclusive")), [uuid(0), uuid(1)], "a whole node's GPUs are wrong")


@case(stock=None, hooks=True, gres="gpu:2,mps:200")
def gres_mps_without_variables(node):
    start(node, "Name=gpu File=/dev/nvidia[0-1] Flags=no_gpu_env\nName=mps Count=200")
    for gres in "gpu:1", "mps:50":
        same(held(submit(node, f"--gres={gres}")), [uuid(1)], "the GPU is wrong")
    same(held(submit(node, "--exclusive")), [uuid(0), uuid(1)], "a whole node's GPUs are wrong")


@case(stock=None, hooks=True)
def gres_slices(node):
    node.driver.change(strangers=[])
    node.driver.use_mig()
    node.start()
    found = held(submit(node, "--gres=gpu:1"))
    require(len(found) == 1 and found[0].startswith("MIG-"), "the slice is wrong", found)
    require_verdict("ok")


@case(stock=None, hooks=True, since="24.11")
def gres_detected_from_proc(node):
    """AutoDetect=nvidia reads the kernel's files, and loads no library."""
    for index in range(2):
        address = f"0000:0{index + 1}:00.0"
        folder = Path("/proc/driver/nvidia/gpus", address)
        folder.mkdir(parents=True)
        about = f"Model: \t\t H100\nGPU UUID: \t {uuid(index)}-0000-0000-0000-000000000000\n"
        (folder / "information").write_text(f"{about}Device Minor: \t {1 - index}\n")
    run("mount", "-t", "tmpfs", "tmpfs", "/sys/bus")
    for address in os.listdir("/proc/driver/nvidia/gpus"):
        folder = Path("/sys/bus/pci/drivers/nvidia", address)
        folder.mkdir(parents=True)
        (folder / "local_cpulist").write_text("0-1\n")
    start(node, "AutoDetect=nvidia")
    same(held(submit(node, "--gres=gpu:2")), [uuid(0), uuid(1)], "the GPUs are wrong")
    require_verdict("ok")


@case(stock=None, hooks=True, since="26.05")
def gres_with_uuids(node):
    start(node, "AutoDetect=full\nName=gpu File=/dev/nvidia[0-1] Flags=env_uuid")
    same(held(submit(node, "--gres=gpu:1")), [uuid(0)], "the GPU is wrong")


@case(stock=None, hooks=True, gres="gpu:no_consume:2")
def gres_not_consumed(node):
    start(node, "Name=gpu File=/dev/nvidia[0-1]")
    require(held(submit(node, "--gres=gpu:1")), "the job has no GPU")


@case(
    stock=None,
    hooks=True,
    gres="gpu:2,shard:4",
    settings="SelectTypeParameters=CR_CPU_Memory,MULTIPLE_SHARING_GRES_PJ",
    since="23.11",
    on_request=True,
)
def gres_shards_across_gpus(node):
    start(node, "AutoDetect=nvml\nName=shard Count=4")
    same(held(submit(node, "--gres=shard:3")), [uuid(0), uuid(1)], "the GPUs are wrong")


@case(stock=None, hooks=True, gpus=3, gres="gpu:big:1,gpu:small:2")
def gres_unreadable(node):
    """As in a container, where the hook may not read slurmd's memory. The job holds one of each type."""
    hook = Path("/usr/local/bin/prolog")
    hook.write_text(f"#!/bin/sh\nexec /usr/bin/setpriv --bounding-set=-sys_ptrace {PROGRAM}-prolog\n")
    hook.chmod(0o755)
    configuration = Path("/etc/slurm/slurm.conf")
    configuration.write_text(configuration.read_text().replace(f"{PROGRAM}-prolog", str(hook)))
    start(node, TWO_TYPES)
    job = Job([node], "sbatch", "--gres=gpu:big:1,gpu:small:1", gpus=(2, 2))
    require_half(job)
    job.finish(memory=None)
    require("cannot be read" in str(ended(job.id)["problems"]), "the record hides it")
