"""What only shows with cgroups: confined devices, and systemd."""

from pathlib import Path

from check import WORKS, attempt, case, require, run, same, until
from driver import LIBRARY, WORKERS
from job import Job
from node import CONFINED, PROXY, cgroup, nvml_libraries, pids, read_proc

from .accounting import account
from .control import clock_changes
from .loading import give_rpath, require_real_library, watch_scripts

DROP_IN = Path("/opt/stage/share/gpu-sampler/zz-gpu-sampler.conf")


# Before 26.05, Slurm resets an index that the second step lacks.
@case(stock=f"{WORKS}|the clocks are not reset", cgroups=("v1", "v2"))
def confined_devices(node):
    """Each step counts its GPUs from 0, and the driver's journal has the GPU that is reached."""
    node.start()
    jobs = []
    for gpu in range(2):
        jobs.append(Job([node], "srun", "--gpu-freq=low"))
        same(clock_changes(node), [[str(n) for n in range(gpu + 1)], []], "the wrong clocks are set")
    for job, reset in zip(reversed(jobs), (["1"], ["1", "0"])):
        job.release()
        job.await_end()
        same(clock_changes(node)[1], reset, "the clocks are not reset")
    node.require_clean()


# It counts the GPUs as a slurmstepd in this cgroup would, in a poll.
COUNTER = """\
import ctypes, pathlib, sys, time
pathlib.Path("/proc/self/comm").write_text("slurmstepd")
pathlib.Path(sys.argv[2], "cgroup.procs").write_text("0")
nvml, count = ctypes.CDLL(sys.argv[1]), ctypes.c_uint()
assert nvml.nvmlInit_v2() == 0
while nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) == 0 and not count.value:
    time.sleep(0.2)
print(count.value)
"""


@case(stock=WORKS, cgroups=("v1", "v2"))
def confined_polls(node):
    """Slurm 23.11 keeps only the last GPU's figures, which is right if the step sees just its own."""
    node.start()
    jobs = [Job([node], "sbatch", gpus=(gpu, None)) for gpu in range(2)]
    for job, figures in zip(jobs, WORKERS):
        job.await_usage(*figures)
    if node.proxied:
        confined = cgroup(*jobs[0].shepherds(), "devices")
        seen = run("python3", "-c", COUNTER, f"{PROXY}/{LIBRARY.name}", confined)
        same(seen, "1", "a step sees another job's GPU")
    for job, figures in zip(jobs, WORKERS):
        job.finish(*figures)
    node.require_clean()


def restart_slurmd(node, state="idle"):
    """Returns slurmd's pid and environment."""
    run("systemctl", "daemon-reload")
    run("systemctl", "restart", "slurmd")
    node.await_state(state)
    pid = run("systemctl", "show", "--value", "--property=MainPID", "slurmd")
    return pid, dict(pair.split("=", 1) for pair in read_proc(pid, "environ").split("\0") if pair)


@case(stock=None, cgroups=("v2",), systemd=True)
def drop_in(node):
    """On a site that has DT_RPATH, and its own preload, library path and command line."""
    give_rpath()
    watch_scripts(node)
    Path("/etc/slurm/cgroup.conf").write_text(CONFINED)
    site = {"LD_PRELOAD": "/usr/$LIB/libm.so.6 libz.so.1", "LD_LIBRARY_PATH": "/opt/site"}
    Path("/etc/default/slurmd").write_text("".join(f"{k}='{v}'\n" for k, v in site.items()))
    folder = Path("/etc/systemd/system/slurmd.service.d")
    folder.mkdir()
    command = "/usr/sbin/slurmd --systemd -M"
    (folder / "override.conf").write_text(f"[Service]\nExecStart=\nExecStart={command}\n")
    until(lambda: attempt("systemctl", "is-active", "dbus").returncode == 0, "no systemd")

    (folder / DROP_IN.name).symlink_to(DROP_IN)
    # Twice, because the first start must leave nothing that the second adds to.
    for _ in range(2):
        pid, environment = restart_slurmd(node)
        same(nvml_libraries(pid), {"proxy"}, "slurmd does not load the proxy")
        preloaded = environment["LD_PRELOAD"].split(":")[2:]
        same(preloaded, site["LD_PRELOAD"].split(), "a setting is lost")
        same(environment["LD_LIBRARY_PATH"], site["LD_LIBRARY_PATH"], "a setting is lost")
        same(read_proc(pid, "cmdline").split("\0")[:-1], command.split(), "a setting is lost")
    account(node)
    require_real_library(node)
    node.require_clean()

    job = Job([node], "srun")
    (folder / DROP_IN.name).unlink()
    pid, environment = restart_slurmd(node, "mixed")
    require("proxy" not in nvml_libraries(pid), "the proxy stays")
    same({name: environment[name] for name in site}, site, "a setting is lost")
    require(not list(Path("/run").glob("gpu-sampler*.env")), "a file is left")
    job.await_usage()
    job.finish()
    until(lambda: not pids("gpu-sampler"), "gpu-sampler is left running")


@case(stock=WORKS, cgroups=("v1", "v2"))
def clocks_beside_a_bad_gpu(node):
    """Without ConstrainDevices a step sees every GPU, and must touch only its own."""
    settings = Path("/etc/slurm/cgroup.conf")
    settings.write_text(settings.read_text().replace("ConstrainDevices=yes", ""))
    node.start()
    first, second = Job([node], "sbatch"), Job([node], "srun", "--gpu-freq=low")
    node.driver.fail("nvmlDeviceGetUUID", '"hang"\ngpu = 0')
    node.driver.journal.write_text("")
    second.finish(memory=None)
    same(clock_changes(node)[1], ["1"], "the clocks are not reset")
    resetter = node.driver.calls("Reset")[0][0]
    require((resetter, "0") not in node.driver.calls("UUID"), "another GPU is asked")
    first.finish(memory=None)


# As slurmstepd does when hwloc lists the GPUs before the step has its cgroup.
LATE_CONFINEMENT = """\
import ctypes, pathlib, sys
pathlib.Path("/proc/self/comm").write_text("slurmstepd")
nvml, device = ctypes.CDLL(sys.argv[1]), ctypes.c_void_p()
assert nvml.nvmlInit_v2() == nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device)) == 0
assert nvml.nvmlDeviceGetMinorNumber(device, ctypes.byref(ctypes.c_uint())) == 0
pathlib.Path(sys.argv[2], "cgroup.procs").write_text("0")
assert nvml.nvmlDeviceSetApplicationsClocks(device, 1593, 1005) == 0
"""


@case(stock=None, cgroups=("v1", "v2"))
def confined_after_a_call(node):
    node.start()
    jobs = [Job([node], "sbatch"), Job([node], "srun")]
    confined = cgroup(*jobs[1].shepherds(), "devices")
    run("python3", "-c", LATE_CONFINEMENT, f"{PROXY}/{LIBRARY.name}", confined)
    same(clock_changes(node)[0], ["1"], "another job's clocks are set")
    for job in jobs:
        job.finish(memory=None)
