"""The health check drains a node whose driver is dead or hung, and no other."""

import os
import shutil
import stat
from pathlib import Path

import driver
from amdgpu import Amdgpu
from check import SLOWNESS, attempt, case, require, run, same, until
from crowd import SAMPLER

from .accounting import WIDE_RECORDS
from .discovery import DRIVER_NOT_LOADED
from .faults import stalled_file_system

CHECK = f"{SAMPLER}-health-check"


def check_health(node):
    """Starts slurmd, which runs the check, and returns its exit status and how long it took."""
    script = Path("/run/health")
    note = "echo $? $(($(date +%s) - began)) >/run/health.out"
    script.write_text(f"#!/bin/sh\nbegan=$(date +%s)\n{CHECK}\n{note}\n")
    script.chmod(0o755)
    node.configure(HealthCheckProgram=script, HealthCheckInterval=600)
    node.launch()
    result = Path("/run/health.out")
    return map(int, until(lambda: result.exists() and result.read_text(), "no check ends").split())


@case(stock=None)
def health_check_hang(node):
    node.driver.fail(driver.LISTS, '"hang"')
    code, seconds = check_health(node)
    require(code == 1 and seconds < 30 * SLOWNESS, "the check fails or is late", code, seconds)
    node.await_state("drained")
    reason = run("sinfo", "--noheader", "--format=%E", "--nodes", node.name)
    require("hang in nvmlDeviceGetComputeRunningProcesses" in reason, "no reason is given", reason)


@case(stock=None)
def health_check_stuck(node):
    """The other GPU answers, but each further check would leave one more sampler behind."""
    stalled_file_system("/run/stalled")
    node.driver.fail(driver.LISTS, '{ block-on = "/run/stalled/file" }\ngpu = 1')
    same(next(check_health(node)), 1, "the check passes")
    node.await_state("drained")


@case(stock=None)
def health_check_wide(node):
    node.driver.change(settings=WIDE_RECORDS)
    same(next(check_health(node)), 0, "the check fails")
    require(node.driver.calls("RunningProcesses"), "the driver was not asked")
    node.await_state("idle")


def check_by_hand(node):
    return attempt(CHECK, env={"SLURMD_NODENAME": node.name}).returncode


def reason(node):
    return run("sinfo", "--noheader", "--format=%E", "--nodes", node.name)


@case(stock=None)
def health_check_keeps_reason(node):
    node.start()
    node.driver.fail("nvmlInit*", '"segfault"')
    for state in "FAIL", "DRAIN", "DOWN":
        run("scontrol", "update", f"NodeName={node.name}", f"State={state}", "Reason=ticket 7")
        same((check_by_hand(node), reason(node)), (1, "ticket 7"), "the reason is overwritten")


@case(stock=None)
def health_check_amd(node):
    def show_gpus(*vendors):
        for slot, vendor in enumerate(vendors):
            device = Path(f"/sys/bus/pci/devices/0000:0{slot}:00.0")
            device.mkdir(parents=True, exist_ok=True)
            (device / "vendor").write_text(f"{vendor}\n")
            (device / "class").write_text("0x038000\n")

    node.start()
    node.driver.fail("nvmlInit*", DRIVER_NOT_LOADED)
    Amdgpu("mi210").install()
    show_gpus("0x1002")
    same((check_by_hand(node), node.state()), (0, "idle"), "an AMD node is drained")
    show_gpus("0x1002", "0x10de")
    same((check_by_hand(node), node.state()), (1, "drained"), "a mixed node is not drained")


@case(stock=None)
def health_check_other_prefix(node):
    """Slurm runs the check by its own name, which learns of the library from the settings file."""
    for folder, name in ("sbin", "slurmd"), ("bin", "sinfo"), ("bin", "scontrol"):
        Path("/opt/slurm", folder).mkdir(parents=True, exist_ok=True)
        usual = shutil.which(name)
        shutil.copy(usual, Path("/opt/slurm", folder))
        os.remove(usual)
    os.environ["PATH"] += ":/opt/slurm/sbin:/opt/slurm/bin"
    Path("/etc/gpu-sampler.conf").write_text("GPU_SAMPLER_SIMULATE=crash-in-init\n")
    node.environment["GPU_SAMPLER_LIBRARY"] = driver.LIBRARY.name
    node.configure(HealthCheckProgram=CHECK, HealthCheckInterval=600)
    node.launch()
    node.await_state("drained")
    require("crash in nvmlInit" in reason(node), "no reason is given", reason(node))


def drains_only_when_asked(node, cause, sicken, words):
    def check(causes):
        Path("/etc/gpu-sampler.conf").write_text(f"GPU_SAMPLER_DRAIN_ON={causes}\n")
        return check_by_hand(node), node.state()

    node.start()
    healthy = "[[gpu]]\necc_earlier_errors = 9\nxids = [13, 31]\n" * 4
    node.driver.write(healthy)
    same(check("lost,missing,ecc"), (0, "idle"), "a healthy node is drained")
    same(attempt(SAMPLER, "doctor").returncode, 0, "doctor finds fault")
    node.driver.write(sicken(healthy))
    same(attempt(SAMPLER, "doctor").returncode, 1, "doctor finds the node fit")
    for others in "", ",".join({"lost", "missing", "ecc"} - {cause}):
        same(check(others), (0, "idle"), "it drains unasked")
    same(check(cause), (1, "drained"), "it does not drain")
    require(words in reason(node), "the reason is wrong", reason(node))


@case(stock=None, gpus=4)
def drain_on_lost(node):
    fault = '[[fault]]\ncall = "*MigMode"\ngpu = 2\naction = { return = 15 }'
    drains_only_when_asked(node, "lost", lambda gpus: gpus + fault, "GPU 2 (GPU-00000002-")


@case(stock=None, gpus=4)
def drain_on_missing(node):
    drains_only_when_asked(node, "missing", lambda _: "[[gpu]]", "lists 1 of 4, as /dev/nvidia[0]")


@case(stock=None, gpus=4)
def drain_on_ecc(node):
    error = "ecc_uncorrected_errors = 1"
    drains_only_when_asked(node, "ecc", lambda gpus: gpus + error, "GPU 3 (GPU-00000003-")


@case(stock=None, gpus=3)
def drain_only_for_slurms_gpus(node):
    def check(scenario):
        node.driver.write(scenario)
        answer = attempt(CHECK, "--no-drain", env={"SLURMD_NODENAME": node.name})
        return answer.stdout.partition(" (")[0].partition(": the")[0].removeprefix("gpu-sampler: ")

    def gpus(sick=None, minors=range(4)):
        keys = {sick: "ecc_uncorrected_errors = 1\nrecovery_action = 1\n"}
        return "".join(f"[[gpu]]\nminor = {minor}\n{keys.get(minor, '')}" for minor in minors)

    def unopened(gpu):
        return f'[[fault]]\ncall = "*HandleByIndex*"\ngpu = {gpu}\naction = {{ return = 15 }}'

    if not os.path.exists("/dev/nvidia3"):
        os.mknod("/dev/nvidia3", 0o666 | stat.S_IFCHR, os.makedev(195, 3))
    node.driver.write(gpus())
    Path("/etc/slurm/gres.conf").write_text("Name=gpu File=/dev/nvidia[0,2-3]\n")
    Path("/etc/gpu-sampler.conf").write_text("GPU_SAMPLER_DRAIN_ON=lost,missing,ecc\n")
    node.start()
    for scenario in gpus(sick=1), gpus() + unopened(1), gpus(minors=[0, 2, 3]):
        same(check(scenario), "", f"a GPU that Slurm does not have fails the node: {scenario}")
    same(check(gpus(sick=2)), "GPU 2", "one of Slurm's may be sick")
    require(check(gpus() + unopened(2)), "one of Slurm's may be lost")
    same(check(gpus(minors=[0, 1, 3])), "a GPU is missing", "the spare stands in for one of Slurm's")


@case(stock=None)
def drain_on_broken_library(node):
    def check(causes):
        Path("/etc/gpu-sampler.conf").write_text(f"GPU_SAMPLER_DRAIN_ON={causes}\n")
        return check_by_hand(node), node.state()

    node.start()
    library = driver.LIBRARY.resolve()
    library.unlink()
    same(check("lost,missing,ecc"), (2, "idle"), "a node with no sign of NVIDIA is drained")
    library.touch()
    same(check("lost,ecc"), (2, "idle"), "it drains unasked")
    same(check("lost,missing,ecc"), (1, "drained"), "it does not drain")
    require("cannot be loaded" in reason(node), "the reason is wrong", reason(node))
