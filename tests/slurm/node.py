"""One compute node: its slurmd, its log, and what is running on it. Run, it is a second node."""

import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from check import CGROUP, SLOWNESS, Broken, attempt, require, run, same, slurm_version, until
from driver import Driver

PROXY = "/opt/stage/lib/gpu-sampler/proxy"
ON_PURPOSE = {"LD_PRELOAD": f"{PROXY}/libnvidia-ml.so.1:{PROXY}/libnvidia-ml.so"}
# As the drop-in sets it.
PRELOAD = {"LD_PRELOAD": f"{PROXY}/slurm-preload.so"}
RECORDS = Path("/shared/records")
MAIL, MAILBOX = Path(__file__).with_name("mail.sh"), Path("/shared/mail")
KEY = Path("/shared/slurm.key")
CONFINED = f"CgroupPlugin=cgroup/{CGROUP}\nConstrainDevices=yes\n"
CONFINED += "ConstrainRAMSpace=yes\n" * (CGROUP == "v2")
WITHOUT_SYSTEMD = "IgnoreSystemd=yes\nEnableControllers=yes\n" * (CGROUP == "v2")


def install_key():
    """The key of auth/slurm."""
    run("install", "-o", "slurm", "-m", "600", KEY, "/etc/slurm")


def write_node_settings():
    Path("/etc/slurm/gres.conf").write_text("AutoDetect=nvml\n")
    # Before 24.05 there is no "disabled", and the plugin of version 1 does nothing unless it is used.
    unused = f"CgroupPlugin={'disabled' if slurm_version() >= '24' else 'cgroup/v1'}\n"
    Path("/etc/slurm/cgroup.conf").write_text(CONFINED + WITHOUT_SYSTEMD if CGROUP else unused)


def read_proc(pid, name):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    return ""


def pids(name):
    """The live processes of this name. Debian's daemons add `-wlm` to it when they reconfigure."""
    everyone = (int(entry) for entry in os.listdir("/proc") if entry.isdigit())
    alive = re.compile(rf"\({name}(-wlm)?\) [^Z]")
    return [pid for pid in everyone if alive.search(read_proc(pid, "stat"))]


def outer_pid(pid, namespace):
    """Our pid for the process that has `pid` in that PID namespace."""
    if namespace == os.readlink("/proc/self/ns/pid"):
        return pid
    for outer in filter(str.isdigit, os.listdir("/proc")):
        with suppress(FileNotFoundError, ProcessLookupError):
            is_inside = os.readlink(f"/proc/{outer}/ns/pid") == namespace
            if is_inside and re.search(rf"NSpid:.*\s{pid}\n", read_proc(outer, "status")):
                return outer
    raise Broken("a worker has gone")


def cgroup(pid, controller):
    """Under cgroup v2, the controller makes no difference."""
    hierarchy = controller if CGROUP == "v1" else ""
    path = re.search(rf"^\d+:{hierarchy}:(.*)", read_proc(pid, "cgroup"), re.MULTILINE)[1]
    return Path(f"/sys/fs/cgroup/{hierarchy}{path}")


def job_cgroups():
    if not CGROUP:
        return []
    folders = (Path(folder) for folder, _, _ in os.walk("/sys/fs/cgroup"))
    # Slurm 26.05 names a job's cgroup by a random id.
    of_job = re.compile(r"/job_|slurmstepd\.scope/s\w{13}$")
    return [folder for folder in folders if of_job.search(str(folder))]


def ours_in_jobs():
    """Our processes that are in any cgroup of a job, or that Slurm takes for a step's children."""
    shepherds = pids("slurmstepd")

    def is_in_job(pid):
        parent = re.search(r"PPid:\s(\d+)|$", read_proc(pid, "status"))[1]
        in_cgroup = CGROUP and re.search("/job_|/step_", read_proc(pid, "cgroup"))
        return in_cgroup or int(parent or 0) in shepherds

    return list(filter(is_in_job, pids("gpu-sampler")))


def ours(role):
    """Our processes that were started as `gpu-sampler ROLE`."""
    return [p for p in pids("gpu-sampler") if read_proc(p, "cmdline").split("\0")[1:2] == [role]]


def nvml_libraries(pid):
    """Which of "proxy" and "driver" the process has mapped."""
    paths = re.findall(r"/\S*libnvidia-ml\S*", read_proc(pid, "maps"))
    return {"proxy" if "/gpu-sampler/proxy/" in path else "driver" for path in paths}


class Node:
    def __init__(self, name):
        self.name = name
        self.proxied = name.startswith("proxy-")
        self.folder = Path("/shared", name)
        self.folder.mkdir(exist_ok=True)
        self.driver = Driver(self.folder)
        self.has_hooks = "gpu-sampler-prolog" in Path("/shared/slurm.conf").read_text()
        # Slurm 23.11 books only the last GPU that a step sees, with us and without.
        is_23_11 = slurm_version().startswith("23.11")
        self.driver.uses_last_gpu = is_23_11 and not (CGROUP or self.has_hooks)
        self.environment = dict(PRELOAD) if self.proxied else {}
        self.slurmd = None
        self.options = []

    def install(self, gpus=2, configless=False, dynamic=False):
        # A configless slurmd that finds a key uses it.
        if "auth/slurm" in Path("/shared/slurm.conf").read_text():
            install_key()
        if configless:
            self.options += ["--conf-server", "127.0.0.1"]
        else:
            shutil.copy("/shared/slurm.conf", "/etc/slurm")
            write_node_settings()
        if dynamic:
            self.options += ["-Z", "--conf", f"Gres=gpu:{gpus} RealMemory=1024"]
        Path("/var/spool/slurmd").mkdir(exist_ok=True)
        for minor in range(2, gpus):
            os.mknod(f"/dev/nvidia{minor}", stat.S_IFCHR | 0o666, os.makedev(195, minor))
        if self.has_hooks:
            RECORDS.mkdir(exist_ok=True)
            Path("/etc/gpu-sampler.conf").write_text(f"GPU_SAMPLER_REPORT_DIR={RECORDS}\n")
        self.driver.gpus = gpus
        self.driver.install()
        (self.folder / "system.log").touch()
        subprocess.Popen(["busybox", "syslogd", "-n", "-O", self.folder / "system.log"])
        until(Path("/dev/log").exists, "syslogd does not start")

    def configure(self, **settings):
        with open("/etc/slurm/slurm.conf", "a") as file:
            file.writelines(f"{name}={value}\n" for name, value in settings.items())

    def launch(self):
        with open(self.folder / "slurmd.stderr", "a") as log:
            self.slurmd = subprocess.Popen(
                ["slurmd", "-D", *self.options],
                env=os.environ | self.environment,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
            )

    def start(self):
        self.launch()
        self.await_state("idle")

    def stop(self):
        self.slurmd.terminate()
        same(self.slurmd.wait(), 0, "slurmd crashes as it stops")

    def start_peer(self, gpus=2, gres="AutoDetect=nvml"):
        peer = Node(f"{self.name}-peer")
        command = [Path(__file__).with_name("machine.sh"), peer.name, "python3", __file__]
        peer.driver.gpus, peer.driver.strangers = gpus, []
        peer.machine = subprocess.Popen([*command, str(gpus), gres])
        peer.await_state("idle")
        return peer

    def state(self):
        # Asked about a single node, slurmctld answers with the allocation that it last worked out.
        # With auth/slurm or without a slurm.conf, the command fails until slurmd runs.
        rows = attempt("sinfo", "--noheader", "--Node", "--format=%N %T").stdout.splitlines()
        return dict(row.split() for row in rows).get(self.name)

    def await_state(self, state):
        def reached():
            require(not self.slurmd or self.slurmd.poll() is None, "slurmd exits")
            # As it starts, slurmd moves its neighbours out of its cgroup, and exits if one has just ended.
            is_starting = self.slurmd and CGROUP == "v2" and state == "idle"
            if is_starting and "slurmd started on" not in (self.folder / "slurmd.stderr").read_text():
                return False
            return self.state() == state

        try:
            until(reached, f"the node is not {state}")
        except Broken as broken:
            broken.add_note(" ".join(run("scontrol", "show", "node", self.name).split()))
            raise

    def command(self, *command):
        """Runs a command in slurmd's environment."""
        return attempt(*command, env=os.environ | self.environment, start_new_session=True)

    def log(self, part=""):
        """Our lines in syslog that contain `part`."""
        lines = (self.folder / "system.log").read_text().splitlines()
        return [line for line in lines if " gpu-sampler" in line and part in line]

    def starts(self):
        return (self.folder / "slurmd.log").read_text().count("slurmd started on")

    def require_isolation(self):
        for name in "slurmd", "slurmstepd":
            mapped = set().union(*map(nvml_libraries, pids(name)))
            require("driver" not in mapped, "the driver is mapped into Slurm")
            require("proxy" in mapped, f"no {name} has the proxy")
        until(lambda: not ours_in_jobs(), "a process of ours stays in a job", 5 * SLOWNESS)

    def require_clean(self):
        """The node is in service, and runs nothing of a job or of ours."""
        self.await_state("idle")
        for name in "slurmstepd", "gpu-sampler", "task.sh", "slurm_script":
            # Slurm keeps one slurmstepd that only holds its cgroup open.
            def gone(name=name):
                return all("infinity" in read_proc(pid, "cmdline") for pid in pids(name))

            until(gone, f"{name} is left running")
        try:
            until(lambda: not job_cgroups(), "a job's cgroup is left behind", 10 * SLOWNESS)
        except Broken as broken:
            broken.add_note(str(job_cgroups()))
            raise


if __name__ == "__main__":
    # Slurm 23.02 takes a credential that another node's munged has decoded for a replayed one.
    run("mount", "-t", "tmpfs", "-o", "uid=munge,mode=755", "tmpfs", "/run/munge")
    run("munged", user="munge", group="munge")
    node = Node(socket.gethostname())
    node.driver.strangers = []
    node.install(int(sys.argv[1]))
    Path("/etc/slurm/gres.conf").write_text(sys.argv[2] + "\n")
    node.launch()
    signal.pause()
