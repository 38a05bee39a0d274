"""Configures the cluster, and starts munge, MariaDB, slurmdbd and slurmctld."""

import os
import re
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from check import CGROUP, CONTAIN, attempt, require, run, until
from cases.faults import stalled_file_system
from node import KEY, MAIL, MAILBOX, RECORDS, install_key, pids, write_node_settings

SLURM = """\
ClusterName=test
SlurmctldHost=controller(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmctldPidFile=/tmp/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile=/shared/controller/slurmctld.log
SlurmdLogFile=/shared/%n/slurmd.log
MailProg=/bin/true
MpiDefault=none
JobAcctGatherFrequency=task=1
AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStorageTRES=gres/gpu
GresTypes=gpu,shard,mps
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=256
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=1
DebugFlags=NO_CONF_HASH
TreeWidth=1000
ReturnToService=2
KillWait=2
SlurmctldParameters=enable_configless
MaxNodeCount=500
"""
PLAIN = """\
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/linux
"""
CONFINED = f"""\
ProctrackType=proctrack/cgroup
TaskPlugin=task/cgroup
JobAcctGatherType=jobacct_gather/{"cgroup" if CGROUP == "v2" else "linux"}
MessageTimeout=60
"""
HOOKS = """\
Prolog=/opt/stage/bin/gpu-sampler-prolog
Epilog=/opt/stage/bin/gpu-sampler-epilog
PrologFlags=Alloc
"""
DATABASE = """\
DbdHost=localhost
SlurmUser=slurm
PidFile=/tmp/slurmdbd.pid
LogFile=/shared/controller/slurmdbd.log
StorageType=accounting_storage/mysql
StorageHost=localhost
StorageUser=slurm
"""


def configure(nodes, auth):
    lines = [
        f"NodeName={name} NodeAddr=127.0.0.1 Port={7000 + index} CPUs={os.cpu_count()}"
        f" RealMemory=1024 Gres={case.gres or f'gpu:{case.gpus}'}\n"
        for index, (name, case) in enumerate(nodes.items())
        if not case.dynamic
    ]
    text = SLURM + f"AuthType=auth/{auth}\nCredType=cred/{auth}\n" + (CONFINED if CGROUP else PLAIN)
    text += HOOKS * any(case.hooks for case in nodes.values()) + "PrologFlags=Contain\n" * CONTAIN
    for setting in {line for case in nodes.values() for line in case.settings.splitlines()}:
        # Slurm's commands complain of a key that is there twice.
        text = re.sub(f"(?m)^{setting.split('=')[0]}=.*\n", "", text) + setting + "\n"
    text += "".join(lines)
    # Slurm does not start without a node.
    text += "NodeName=spare State=FUTURE\n" * (not lines)
    text += "PartitionName=all Nodes=ALL Default=YES\n"
    text += "PartitionName=crowded Nodes=ALL OverSubscribe=FORCE:32\n"
    Path("/shared/slurm.conf").write_text(text)
    Path("/etc/slurm/slurm.conf").write_text(text)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start():
    run("ip", "link", "set", "lo", "up")
    # Slurm resolves with AI_ADDRCONFIG, for which 127.0.0.1 does not count.
    run("ip", "address", "add", "127.0.0.2/8", "dev", "lo")
    run("install", "-d", "-o", "munge", "/run/munge")
    run("install", "-d", "-o", "mysql", "/run/mysqld", "/run/mariadbd")
    run("install", "-d", "-o", "slurm", "/var/spool/slurmctld", "/shared/controller")
    run("chmod", "755", "/shared")
    run("munged", user="munge", group="munge")

    with open("/shared/controller/mariadb.log", "w") as log:
        # With SSL it first makes a key, which can take minutes under emulation.
        options = ["--user=mysql", "--skip-networking", "--skip-ssl", "--innodb-use-native-aio=0"]
        subprocess.Popen(["mariadbd", *options], stdout=log, stderr=log)
    until(lambda: "ready for connections" in Path(log.name).read_text(), "MariaDB does not start")
    # slurmdbd dies if it has to create the database itself.
    grant = "create user slurm@localhost; grant all on slurm_acct_db.* to slurm@localhost"
    run("mariadb", "--skip-ssl", "-e", f"create database slurm_acct_db; {grant}")
    run("install", "-d", "-o", "slurm", "/run/slurmctld", "/run/slurmdbd")
    KEY.write_bytes(os.urandom(1024))
    install_key()
    prepare_mail()
    # A configless node gets these from here.
    write_node_settings()


def prepare_mail():
    """MailProg reads the records through a link, which a case can point at a folder that hangs."""
    MAILBOX.mkdir()
    MAILBOX.chmod(0o777)
    Path("/shared/mailed-records").symlink_to(RECORDS)
    settings = f"GPU_SAMPLER_REPORT_DIR=/shared/mailed-records\nGPU_SAMPLER_MAIL_PROGRAM={MAIL}\n"
    Path("/etc/gpu-sampler.conf").write_text(settings)


def use_database(auth):
    """Starts slurmdbd, unless it runs with this AuthType already."""
    file, text = Path("/etc/slurm/slurmdbd.conf"), f"{DATABASE}AuthType=auth/{auth}\n"
    if file.exists() and file.read_text() == text:
        return
    stop_daemon("slurmdbd")
    file.write_text(text)
    run("chmod", "600", file)
    run("chown", "slurm", file)
    start_daemon("slurmdbd", 6819)


def start_daemon(name, port):
    require(not listens(port), f"another {name} is running")
    run(name, user="slurm", group="slurm")
    until(lambda: listens(port), f"{name} does not start")


def stop_daemon(name):
    for pid in pids(name):
        os.kill(pid, signal.SIGTERM)
    until(lambda: not pids(name), f"{name} does not stop")


@contextmanager
def serving(nodes):
    """A slurmctld for just these nodes, each given with its case."""
    (auth,) = {case.auth for case in nodes.values()}
    configure(nodes, auth)
    if any("MailProg" in case.settings for case in nodes.values()):
        stalled_file_system("/run/stalled")
    use_database(auth)
    start_daemon("slurmctld", 6817)
    # It listens before it has read its state.
    until(lambda: attempt("sinfo").returncode == 0, "slurmctld does not answer")
    yield
    stop_daemon("slurmctld")
