"""AMD's GPUs: Slurm's gpu/rsmi and Debian's real ROCm SMI, over a made-up /sys."""

import json
import os
import re
from pathlib import Path

from amdgpu import BUSY_PERCENT, ROOT, WATTS, Amdgpu, device, put
from check import SLOWNESS, WORKS, attempt, case, require, run, same, slurm_version, until
from driver import LIBRARY
from job import USER, Job
from node import PROXY, ours_in_jobs, pids, read_proc

from .discovery import description, stock_description
from .jobs import PROGRAM, ended, near, work

ROCM_SMI = Path("/usr/lib/x86_64-linux-gnu/librocm_smi64.so")
HARDWARE_CHECK = "/opt/stage/share/gpu-sampler/hardware-check/check.py"


def use_amd(node, model="mi210", **options):
    node.driver = Amdgpu(model, **options)
    node.driver.install()
    Path("/etc/slurm/gres.conf").write_text("AutoDetect=rsmi\n")


def mi210():
    """As Slurm spells its name."""
    return "amd_instinct_mi210" if slurm_version() >= "24" else "AMD Instinct MI210"


def remove_nvml():
    for name in LIBRARY, LIBRARY.with_suffix(""):
        name.unlink()


def require_isolation(job):
    for pid in pids("slurmd") + job.shepherds():
        paths = set(re.findall(r"/\S*librocm_smi\S*", read_proc(pid, "maps")))
        same(paths, {f"{PROXY}/librocm_smi64.so"}, "ROCm SMI is mapped into Slurm")
    until(lambda: not ours_in_jobs(), "a process of ours stays in a job", 5 * SLOWNESS)


def describe_alike(node, *wanted):
    texts = ""
    for option in "-C", "-G":
        direct, proxied = attempt("slurmd", option), node.command("slurmd", option)
        if direct.returncode == 0:
            same(description(proxied), stock_description(direct), f"slurmd {option} differs")
        texts += direct.stdout + direct.stderr
    require(all(re.search(part, texts) for part in wanted), "slurmd says too little", texts)


def agrees_with_rocm_smi(node, model):
    use_amd(node, model, counts_energy=True)
    node.driver.change(strangers=[(os.getpid(), 5 << 30, 50)])
    command = ["python3", HARDWARE_CHECK, "--report", node.folder / "report.json"]
    print(run(*command))
    report = json.loads((node.folder / "report.json").read_text())
    names = {it["name"] for it in report["comparisons"]}
    wanted = {"GPU 1: power", "GPU 1: temperature", "GPU 1: used memory", "amd: process memory"}
    require(report["simulated"] and wanted <= names, "too little is compared", names)
    same("GPU 0: energy" in names, model != "radeon", "the wrong counter is trusted")


@case(stock=None, cgroups=("",))
def amd_figures_of_mi210(node):
    agrees_with_rocm_smi(node, "mi210")
    # We read the first folder of sensors, and rocm-smi the one that is linked.
    put(ROOT / "class/drm/renderD128/device/hwmon/hwmon", power1_average=100_000_000)
    done = attempt("python3", HARDWARE_CHECK, "--report", node.folder / "report.json")
    require(re.search(r"FAIL +GPU 0: power", done.stdout), "a difference passes", done.stdout)


@case(stock=None, cgroups=("",))
def amd_figures_of_mi300(node):
    agrees_with_rocm_smi(node, "mi300")


@case(stock=None, cgroups=("",))
def amd_figures_of_radeon(node):
    agrees_with_rocm_smi(node, "radeon")


@case(stock=None)
def amd_same_discovery(node):
    """With NVIDIA's library in the image, and without."""
    node.driver.fail("nvmlInit*", "{ return = 9 }")
    use_amd(node)
    describe_alike(node, mi210(), "File=/dev/dri/renderD129")
    remove_nvml()
    describe_alike(node, mi210())


@case(stock=None)
def amd_proxy_on_other_nodes(node):
    """A node with NVIDIA's GPUs and one with none, with each library and without."""
    for has_gpus in True, False:
        node.driver.change(gpus=2 * has_gpus, settings="" if has_gpus else "gpu = []")
        for way in ["nvml"] * has_gpus + ["rsmi"]:
            Path("/etc/slurm/gres.conf").write_text(f"AutoDetect={way}\n")
            describe_alike(node)
    ROCM_SMI.unlink()
    remove_nvml()
    for way in "nvml", "rsmi":
        Path("/etc/slurm/gres.conf").write_text(f"AutoDetect={way}\n")
        describe_alike(node, r"wasn't found|gpu_\w+\.so found but \S+ not found")


@case(stock="sstat is wrong")
def amd_accounting(node):
    remove_nvml()
    use_amd(node)
    node.start()
    for launcher in "srun", "sbatch":
        job = Job([node], launcher)
        job.await_usage()
        require_isolation(job)
        job.finish()
        node.driver.change(workers=[])
    node.require_clean()
    same(node.log(), [], "noise in syslog")


@case(stock="sstat is wrong")
def amd_radeon(node):
    """It has no occupancy, so a step that is alone gets the GPU's utilisation."""
    use_amd(node, "radeon")
    node.driver.change(strangers=[])
    node.start()
    job = Job([node], "sbatch", gpus=(0, 0))
    job.await_usage(2 << 30, BUSY_PERCENT)
    job.finish(2 << 30, BUSY_PERCENT)


@case(stock="the power is wrong")
def amd_power(node):
    use_amd(node, "mi300")
    node.configure(AcctGatherEnergyType="acct_gather_energy/gpu")
    node.start()
    job = Job([node], "srun", "--gres=gpu:2")

    def draws():
        # Slurm gives the power as the energy that goes out.
        fields = ["sstat", "-nP", "--noconvert", "--format=tresusageoutmax", "-j", job.step]
        return f"energy={2 * WATTS}," in attempt(*fields).stdout

    until(draws, "the power is wrong", 15 * SLOWNESS)
    require_isolation(job)
    job.finish(memory=None)


def set_clocks(node):
    job = Job([node], "srun", "--gpu-freq=low")
    same(node.driver.levels(), ["manual", "auto"], "the wrong clocks are set")
    same((device(0) / "pp_dpm_sclk").read_text().split(), ["0"], "the wrong clocks are set")
    # The kernel would still show its list.
    put(device(0), pp_dpm_sclk="0: 500Mhz *\n1: 1700Mhz", pp_dpm_mclk="0: 400Mhz \n1: 1600Mhz *")
    job.finish(memory=None)
    until(lambda: node.driver.levels() == ["auto"] * 2, "the clocks are not reset")


@case(stock=WORKS)
def amd_clocks(node):
    use_amd(node)
    node.start()
    set_clocks(node)
    node.require_clean()


@case(stock="slurmd -G crashes|the job does not start")
def amd_odd_clock_line(node):
    use_amd(node)
    node.start()
    for index in range(2):
        put(device(index), pp_dpm_sclk="0: 500\n1: 1700 *")
    done = attempt("srun", "-w", node.name, "--gres=gpu:1", "--gpu-freq=low", "echo", "ran", **USER)
    require((done.returncode, done.stdout) == (0, "ran\n"), "the job does not start", done)
    described = node.command("slurmd", "-G")
    require(described.returncode == 0, "slurmd -G crashes")
    same(described.stderr.count(f"device `{mi210()}`"), 2, "a GPU is lost")
    require(node.log("SIGABRT in rsmi_dev_gpu_clk_freq_get"), "the crash is not logged", node.log())
    same(node.driver.levels(), ["auto"] * 2, "the clocks are not reset")
    node.require_clean()


@case(stock=None, hooks=True)
def amd_job(node):
    use_amd(node)
    node.driver.change(strangers=[])
    node.start()
    job = Job([node], "sbatch", "--gres=gpu:2", gpus=(1, 1))
    sm_seconds = work(job, BUSY_PERCENT)
    job.finish(memory=None)
    found = ended(job.id)
    gpus = [(gpu["uuid"][-1], gpu["held"], gpu["used"], gpu["sm_method"]) for gpu in found["gpus"]]
    same(gpus, [("1", True, False, "device"), ("2", True, True, "device")], "the GPUs are wrong")
    same(found["memory_peak_bytes"], 4 << 30, "the peak is wrong")
    near(found["sm_seconds"], sm_seconds, 0.1 * sm_seconds + SLOWNESS, "SM use")
    held = found["gpu_seconds"]
    near(found["energy_joules"] / WATTS, held, 0.02 * held + SLOWNESS / 2, "the energy")
    require("whole device" in run(PROGRAM, "job", job.id, **USER), "the method is not named")
    findings = json.loads(attempt(PROGRAM, "doctor", "--json", "--require-proxy").stdout)[
        "findings"
    ]
    same([it for it in findings if it["level"] in ("warning", "error")], [], "doctor finds fault")
    node.require_clean()
