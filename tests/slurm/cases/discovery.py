"""slurmd finds the node's GPUs."""

import os
import re
from pathlib import Path

from check import SLOWNESS, WORKS, attempt, case, require, run, same, slurm_version, until
from job import USER, Job
from node import ours, pids

from .control import switch_off

DRIVER_NOT_LOADED, VERSION_MISMATCH = "{ return = 9 }", "{ return = 18 }"
# From this version on, `slurmd -C` looks for GPUs.
DETECTS = "24.11"


def description(done):
    require(done.returncode == 0, "slurmd crashes", done)
    # Without systemd, each `slurmd -G` but the first complains about the cgroup tree.
    # Slurm 26.05 begins each line with the time.
    changing = r"UpTime=\S+|.*/cgroup\.subtree_control.*\n|\[\d{4}-[^]]*\]"
    return re.sub(changing, "", done.stdout + done.stderr)


def stock_description(done):
    """Without what ROCm SMI prints by itself, which the proxy keeps in the sampler."""
    return re.sub(r"(Failed to open drm root|Exception caught: rsmi_init).*\n", "", description(done))


def describe_alike(node, *wanted):
    texts = ""
    for option in "-C", "-G":
        direct = stock_description(attempt("slurmd", option))
        before = len(node.driver.calls("Init"))
        same(description(node.command("slurmd", option)), direct, f"slurmd {option} differs")
        if option == "-G" or slurm_version() >= DETECTS:
            require(len(node.driver.calls("Init")) > before, "the driver was not asked")
        texts += direct
    require(all(part in texts for part in wanted), "the GPUs are not found", texts)


@case(stock=None)
def same_discovery(node):
    detected = ["Gres=gpu:simulated_h100:2"] * (slurm_version() >= DETECTS)
    describe_alike(node, *detected, "Links=-1,1", "File=/dev/nvidia1")


@case(stock=None)
def same_mig_discovery(node):
    node.driver.use_mig()
    describe_alike(node, "h100_1g.10gb", "nvidia-cap4")


def describe(node):
    done = node.command("slurmd", "-C")
    require(done.returncode == 0 and "CPUs=" in done.stdout, "slurmd -C crashes", done)
    return done.stdout


# Stock closes the library twice. Whether that crashes depends on the heap.
@case(stock=f"{WORKS}|slurmd -C crashes", since=DETECTS)
def no_gpus(node):
    node.driver.change(gpus=0, settings="gpu = []")
    require("Gres=" not in describe(node), "a GPU is made up")
    require(node.driver.calls("GetCount"), "the driver was not asked")


@case(stock="slurmd -C crashes", since=DETECTS)
def crash_in_init(node):
    node.driver.fail("nvmlInit*", '"segfault"')
    require("Gres=" not in describe(node), "a GPU is made up")
    require(node.driver.calls("Init"), "the driver was not asked")


@case(stock="slurmd -C crashes", since=DETECTS)
def crash_at_unload(node):
    node.driver.fail("unload", '"segfault"')
    node.driver.change(
        faults=node.driver.faults + '[[fault]]\ncall = "nvmlShutdown"\naction = "segfault"'
    )
    require("Gres=gpu:simulated_h100:2" in describe(node), "the GPUs are not found")


def refuse_gpu_jobs(node):
    node.launch()
    node.await_state("inval")
    job = ["srun", "--immediate=1", "--gres=gpu:1", "--nodelist", node.name, "echo", "ran"]
    same(attempt(*job, **USER).stdout, "", "a GPU job runs")


@case(stock=WORKS)
def driver_not_loaded(node):
    node.driver.fail("nvmlInit*", DRIVER_NOT_LOADED)
    refuse_gpu_jobs(node)


@case(stock="slurmd exits")
def driver_crashes_slurmd(node):
    node.driver.fail("nvmlInit*", '"segfault"')
    refuse_gpu_jobs(node)


@case(stock="slurmd holds the driver")
def idle_slurmd(node):
    node.start()
    callers = {pid for pid, _ in node.driver.calls("Init")}
    require(callers, "the driver was not asked")

    def released():
        return not pids("gpu-sampler") and not any(Path(f"/proc/{p}").exists() for p in callers)

    until(released, "slurmd holds the driver", 10 * SLOWNESS)


@case(stock=None)
def off_switch(node):
    switch_off()
    node.start()
    job = Job([node], "srun")
    job.await_usage(0, 0)
    same(node.driver.calls("RunningProcesses"), [], "the switch is ignored")
    os.remove("/run/gpu-sampler/off")
    job.await_usage()
    switch_off()
    until(lambda: job.usage() and node.log("off"), "the switch is not in syslog")
    until(lambda: not ours("serve"), "the driver is not released")
    job.finish()
    node.require_clean()


def show_kernel_files(model):
    """What the kernel driver tells of two GPUs, in procfs and sysfs."""
    run("mount", "-t", "tmpfs", "tmpfs", "/sys/bus/pci/devices")
    files = {"/proc/driver/nvidia/version": "NVRM version: Kernel Module  550.163.01\n"}
    for minor in range(2):
        address = f"0000:0{minor + 1}:00.0"
        uuid = f"GPU-0000000{minor}-0000-0000-0000-000000000000"
        information = f"Model: {model}\nGPU UUID: {uuid}\nDevice Minor: {minor}\n"
        files[f"/proc/driver/nvidia/gpus/{address}/information"] = information
        for name in "vendor", "device", "subsystem_vendor", "subsystem_device":
            files[f"/sys/bus/pci/devices/{address}/{name}"] = "0x10de\n"
        files[f"/sys/bus/pci/devices/{address}/local_cpus"] = (
            f"{2 ** min(os.cpu_count(), 32) - 1:x}"
        )
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@case(stock=None)
def procfs_fallback(node):
    def found(model, fault, fallback):
        show_kernel_files(model)
        node.driver.fail("nvmlInit*", fault)
        node.environment["GPU_SAMPLER_FALLBACK"] = fallback
        # Not -C, which goes on to read these files by itself.
        return description(node.command("slurmd", "-G")).count("File=/dev/nvidia")

    crash = '"segfault"'
    same(found("NVIDIA L40S", crash, ""), 0, "it falls back unasked")
    same(found("NVIDIA H100", crash, "procfs"), 0, "it falls back where MIG may be on")
    same(found("NVIDIA L40S", VERSION_MISMATCH, "procfs"), 0, "it falls back on a mismatch")
    same(found("NVIDIA L40S", crash, "procfs"), 2, "the GPUs are not found")
    node.start()
    job = Job([node], "srun")
    job.await_usage(0, 0)
    job.finish(0, 0)
    node.require_clean()
    require(node.log("procfs"), "the fallback is not in syslog")


@case(stock=WORKS)
def no_minor_number(node):
    node.driver.fail("nvmlDeviceGetMinorNumber", "{ return = 999 }\ngpu = 0")
    text = description(node.command("slurmd", "-G"))
    same(re.findall(r"File=(\S+)", text), ["/dev/nvidia1"], "a GPU gets a made-up device")


@case(stock="slurmd crashes")
def crash_in_discovery(node):
    """Slurm goes on after a failed call: it leaves the GPU out, or takes MIG to be off."""

    def crash_once(call, gpu):
        wanted = description(node.command("slurmd", "-G"))
        node.driver.journal.write_text("")
        node.driver.fail(call, f'"segfault"\ngpu = {gpu}\ntimes = 1')
        same(description(node.command("slurmd", "-G")), wanted, "the GPUs are misdescribed")
        require(node.log(call), "the fault is not in syslog")

    crash_once("nvmlDeviceGetMinorNumber", 1)
    crash_once("nvmlDeviceGetCpuAffinity", 0)
    node.driver.use_mig()
    crash_once("nvmlDeviceGetMigMode", 0)

    # The GPU is in slices, and must not be offered whole.
    node.driver.fail("nvmlDeviceGetMigMode", '"segfault"')
    require("File=/dev" not in description(node.command("slurmd", "-G")), "a GPU is made up")
    refuse_gpu_jobs(node)
