"""Who gets the proxy, and who gets the driver."""

import os
import re
import shutil
from pathlib import Path

from check import WORKS, attempt, case, run, same, until
from driver import LIBRARY
from job import USER, Job
from node import PROXY, nvml_libraries

from .accounting import account
from .discovery import DETECTS

LOADER = """\
import ctypes
ctypes.CDLL("libnvidia-ml.so.1")
print(*{line.split()[-1] for line in open("/proc/self/maps") if "libnvidia-ml" in line})
"""


def give_rpath():
    """Links Slurm as RHEL's linker does, with the real library's folder in DT_RPATH."""
    for name in "slurmd", "slurmstepd":
        program = os.path.realpath(shutil.which(name))
        folders = filter(None, [run("patchelf", "--print-rpath", program), str(LIBRARY.parent)])
        run("patchelf", "--force-rpath", "--set-rpath", ":".join(folders), program)


def require_real_library(node):
    """Starts nothing: slurmd must already run with the scripts of `watch_scripts`."""
    place = ["--gres=gpu:1", "--nodelist", node.name, "--quiet"]
    for export in "ALL", "NONE":
        found = run("srun", *place, f"--export={export}", "/run/probe", **USER)
        same(found, str(LIBRARY), "a task loads the proxy")
        output = Path(f"/tmp/{export}.out")
        run("sbatch", *place, f"--export={export}", "--output", output, "/run/probe", **USER)
        found = until(lambda o=output: o.exists() and o.read_text(), "the job does not start")
        same(found.strip(), str(LIBRARY), "a batch script loads the proxy")
    for script in SCRIPTS:
        seen = Path(f"/tmp/{script}.out")
        found = until(lambda s=seen: s.exists() and s.read_text(), f"{script} does not run")
        same(set(found.split()), {str(LIBRARY)}, f"{script} loads the proxy")


SCRIPTS = "Prolog", "Epilog", "TaskProlog", "HealthCheckProgram"


def watch_scripts(node):
    """Makes each kind of script that slurmd runs note which NVML it gets."""
    texts = {"probe": f"#!/usr/bin/python3 -S\n{LOADER}"}
    texts |= {script: f"#!/bin/sh\n/run/probe >>/tmp/{script}.out\n" for script in SCRIPTS}
    for name, text in texts.items():
        Path("/run", name).write_text(text)
        Path("/run", name).chmod(0o755)
    node.configure(HealthCheckInterval=600, **{script: f"/run/{script}" for script in SCRIPTS})


@case(stock=WORKS)
def jobs_get_the_driver(node):
    watch_scripts(node)
    node.start()
    require_real_library(node)


@case(stock=None)
def job_environment(node):
    """Each of these settings would stop sampling, or change the figures."""
    node.start()
    settings = {"DISABLE": "1", "LIBRARY": "/none", "BINARY": "/none", "RECORD_BYTES": "32"}
    environment = {f"GPU_SAMPLER_{name}": value for name, value in settings.items()}
    # A library that cannot be loaded, first on the job's path.
    Path("/tmp", LIBRARY.name).write_text("not a library")
    environment["LD_LIBRARY_PATH"] = "/tmp"
    jobs = [Job([node], launcher, environment=environment) for launcher in ("sbatch", "srun")]
    for job in jobs:
        job.await_usage()
        job.finish()


@case(stock=None)
def slurmd_environment(node):
    node.environment["GPU_SAMPLER_DISABLE"] = "1"
    node.start()
    job = Job([node], "srun")
    job.await_usage(0, 0)
    job.finish(0, 0)
    same(node.driver.calls("RunningProcesses"), [], "the setting is ignored")


@case(stock=None)
def library_path(node):
    node.environment = {"LD_LIBRARY_PATH": PROXY}
    node.start()
    account(node)


@case(stock=None, since=DETECTS)
def rpath(node):
    give_rpath()
    # The trace goes to stderr, since slurmd closes any other file as it starts.
    traced = os.environ | {"LD_LIBRARY_PATH": PROXY, "LD_DEBUG": "libs"}
    # Only the trace counts: on the real libraries alone, this can crash after ROCm SMI has failed.
    done = attempt("slurmd", "-C", env=traced)
    loaded = re.findall(r"calling init: (\S*)/lib(?:nvidia-ml|rocm_smi)", done.stderr)
    same(set(loaded), {str(LIBRARY.parent)}, "DT_RPATH does not beat LD_LIBRARY_PATH here")
    node.start()
    same(nvml_libraries(node.slurmd.pid), {"proxy"}, "slurmd does not load the proxy")
    account(node)


@case(stock=None)
def linked_to_nvml(node):
    """As where hwloc was built with NVML and without plugins."""
    for name in "slurmd", "slurmstepd":
        run("patchelf", "--add-needed", LIBRARY.name, os.path.realpath(shutil.which(name)))
    node.start()
    account(node)
