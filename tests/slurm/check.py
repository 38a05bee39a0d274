"""How a case is declared, how it waits, and how it fails."""

import os
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

# "v1", "v2", or empty for proctrack/linuxproc.
CGROUP = os.environ.get("CGROUP", "")
CONTAIN = bool(os.environ.get("CONTAIN"))
# The machine with cgroups is emulated.
SLOWNESS = 4 if CGROUP else 1
PATIENCE = 45 * SLOWNESS
WORKS = "works"


class Broken(Exception):
    """What a user would see go wrong. The first argument goes into the table."""


@dataclass
class Case:
    run: Callable
    # A pattern for what happens without the proxy. None where there is nothing to compare.
    stock: str | None
    gpus: int = 2
    # Left out unless it is named.
    on_request: bool = False
    alone: bool = False
    peer: bool = False
    # Whether slurm.conf names the Prolog and the Epilog.
    hooks: bool = False
    # The node's Gres, if it is more than its number of GPUs.
    gres: str = ""
    # The values of CGROUP with which it can run.
    cgroups: tuple = ("", "v1", "v2")
    systemd: bool = False
    # The AuthType, which is "munge" or "slurm".
    auth: str = "munge"
    # Whether slurmd gets its configuration from the controller.
    configless: bool = False
    # Whether slurm.conf leaves the node out, so that slurmd registers it.
    dynamic: bool = False
    # Lines for the whole cluster's slurm.conf, in place of those with the same keys.
    settings: str = ""
    # The first version of Slurm that has what it needs.
    since: str = ""
    # How many times PATIENCE it may take in all.
    patience: int = 4


CASES = {}


def case(stock, name=None, **needs):
    def declare(run):
        CASES[name or run.__name__.replace("_", "-")] = Case(run, stock, **needs)
        return run

    return declare


def require(condition, otherwise, *details):
    if not condition:
        raise Broken(otherwise, *details)


def same(found, wanted, otherwise):
    require(found == wanted, otherwise, f"found {found!r}", f"wanted {wanted!r}")


def until(probe, otherwise, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (found := probe()):
        require(time.monotonic() < deadline, otherwise)
        # Under emulation, each look costs most of a second.
        time.sleep(1.5 if CGROUP else 0.2)
    return found


def attempt(*command, timeout=PATIENCE, **options):
    options.setdefault("stdin", subprocess.DEVNULL)
    words = [str(word) for word in command]
    return subprocess.run(
        words, capture_output=True, text=True, timeout=timeout, check=False, **options
    )


def run(*command, **options):
    done = attempt(*command, **options)
    require(done.returncode == 0, f"{command[0]} fails", command, done.returncode, done.stderr)
    return done.stdout.strip()


@cache
def slurm_version():
    """Such as "24.11.5", which sorts as text."""
    return run("slurmd", "-V").split()[1]
