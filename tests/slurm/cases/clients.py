"""Other users of NVML read the same through the proxy."""

import os
import shutil
from pathlib import Path

from check import attempt, case, require, run, same
from node import ON_PURPOSE

from .accounting import account

CONTRIB = Path("/opt/contrib/usr/lib")


def read_alike(node, command, *wanted):
    direct = run(*command)
    require(all(part in direct for part in wanted), "the GPUs are not found", direct)
    before = node.driver.calls("Init")
    # The shell says its pid, which the command keeps.
    proxied = attempt("sh", "-c", 'echo $$ && exec "$@"', "-", *command, env=os.environ | ON_PURPOSE)
    pid, _, text = proxied.stdout.strip().partition("\n")
    different = set(text.splitlines()) ^ set(direct.splitlines())
    require(text == direct, "the figures differ", sorted(different), proxied.stderr)
    callers = [caller for caller, _ in node.driver.calls("Init")[len(before) :]]
    require(callers and int(pid) not in callers, "the proxy is bypassed")


@case(stock=None)
def nvidia_ml_py(node):
    reader = Path(__file__).parent.with_name("read_nvml.py")
    command = ["env", f"PYTHONPATH={CONTRIB}/python3/dist-packages", "python3", reader]
    read_alike(node, command, "H100", str(7 << 30))
    node.driver.use_mig()
    read_alike(node, command, "MIG-")


@case(stock=None)
def hwloc(node):
    plugin = "x86_64-linux-gnu/hwloc/hwloc_nvml.so"
    Path("/usr/lib", plugin).parent.mkdir(exist_ok=True)
    shutil.copy(CONTRIB / plugin, Path("/usr/lib", plugin))
    read_alike(
        node, ["lstopo-no-graphics", "--verbose"], "nvml1", "NVIDIASerial", "NVLinkBandwidth"
    )
    # Now slurmd and slurmstepd load the plugin too.
    node.start()
    account(node)
    same(node.log(), [], "noise in syslog")
