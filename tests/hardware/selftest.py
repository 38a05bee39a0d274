#!/usr/bin/env python3
"""Shows each comparison of the hardware check passing and failing, on simulated nodes."""

import argparse
import glob
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from node import Node, Quirks

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
PROXY = "lib/gpu-sampler/proxy/libnvidia-ml.so.1"
TOTALS = ("peak memory", "SM time", "idle time", "energy")


@dataclass
class Case:
    name: str
    exit_code: int
    says: str
    quirks: Quirks = field(default_factory=Quirks)
    # Comparisons that must fail, and others that may. The rest must pass.
    fails: tuple[str, ...] = ()
    may_fail: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()
    has_driver: bool = True
    # In the proxy's place is another driver.
    has_false_proxy: bool = False


HEALTHY = Case("healthy", 0, "PASSED")
CASES = [
    HEALTHY,
    Case(
        "nvidia-smi disagrees",
        1,
        "comparisons hold",
        Quirks(smi_disagrees=True),
        fails=(
            *("sample: identity", "sample: total memory", "sample: used memory", "sample: power"),
            *("sample: power limit", "sample: temperature", "sample: SM clock", "sample: bandwidth"),
            *("sample: memory clock", "sample: corrected", "sample: uncorrected", "sample: throttling"),
            *("sample: utilisation", "sample: process memory", "sample: process SM"),
            *("proxy: process memory", "proxy: process SM", "proxy: after the kill"),
            *("run: peak memory", "run: SM time", "run: idle time", "run: energy"),
            *(f"{of}: {figure}" for of in ("hooks", "track") for figure in TOTALS),
            *("agent: SM use now", "sample: SM activity", "health check: verdict"),
        ),
    ),
    Case(
        "no sampler starts after the kill",
        1,
        "FAILED",
        Quirks(never_restarts=True),
        fails=(
            *("proxy: after the kill", "run: after the kill", "run: coverage", "run: peak memory"),
            *(f"{of}: {figure}" for of in ("hooks", "track") for figure in (*TOTALS, "coverage")),
            *("hooks: measured time", "agent: SM use now", "sample: SM activity", "health check: verdict"),
        ),
        may_fail=("run: energy",),
    ),
    Case(
        "a false proxy, short allocations and a failing query",
        1,
        "comparisons hold",
        Quirks(allocates_less=True, power_query_fails=True),
        fails=(
            *("proxy: discovery", "proxy: isolation", "proxy: process memory", "proxy: process SM"),
            *("proxy: after the kill", "sample: allocations", "sample: problems", "sample: power"),
        ),
        has_false_proxy=True,
    ),
    Case("no GPU", 3, "no GPU to check on: cannot start nvidia-smi", has_driver=False),
    Case("a GPU in use", 3, "is in use", arguments=("--gpu", "0")),
    Case("MIG", 3, "is in MIG mode", Quirks(has_mig=True)),
    Case("no context", 1, "cuCtxCreate_v2 returned 100", Quirks(refuses_contexts=True)),
    Case("no tree", 2, "bin/gpu-sampler is missing", arguments=("--prefix", "nowhere")),
]


class Bench:
    """What the cases share: the tree, the simulated driver and the stand-ins."""

    def __init__(self, work: Path, options: argparse.Namespace) -> None:
        self._work, self._python = work, options.python
        self._prefix = options.prefix.resolve() if options.prefix else work / "prefix"
        self._simulator = options.simulator.resolve() if options.simulator else build_simulator()
        if not options.prefix:
            run("make", "-s", "install", "PROFILE=dev", f"PREFIX={self._prefix}")
        (work / "stand-ins").mkdir()
        build_package(work / "stand-ins/gpu_sampler")
        run("cc", "-shared", "-fPIC", "-o", work / "stand-ins/libcuda.so.1", HERE / "libcuda.c")
        smi = work / "stand-ins/nvidia-smi"
        smi.write_text(f"#!{sys.executable} -IS\n{(HERE / 'nvidia_smi.py').read_text()}")
        smi.chmod(0o755)

    def attempt(self, case: Case) -> tuple[str, set[str], list[str]]:
        """The check's output, the comparisons that it made, and what was not as expected."""
        folder = Path(tempfile.mkdtemp(dir=self._work))
        driver = folder / "libnvidia-ml.so.1"
        stand_ins = str(self._work / "stand-ins" if case.has_driver else folder)
        if case.has_driver:
            driver.symlink_to(self._simulator)
        scratch = folder / "scratch"
        scratch.mkdir()
        environment = {
            "TMPDIR": str(scratch),
            "PATH": stand_ins,
            "LD_LIBRARY_PATH": stand_ins,
            "PYTHONPATH": stand_ins,
            "GPU_SAMPLER_LIBRARY": str(driver),
            "GPU_SAMPLER_RUN_DIR": str(folder),
            "SIMULATED_NODE": str(folder / "socket"),
        }
        prefix = self._false_tree(folder) if case.has_false_proxy else self._prefix
        with Node(folder / "socket", Path(f"{driver}.toml"), case.quirks) as node:
            threading.Thread(target=node.serve_forever, daemon=True).start()
            done = subprocess.run(
                [self._python, ROOT / "packaging/hardware-check/check.py", "--prefix", prefix, *case.arguments],
                cwd=folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                start_new_session=True,
            )
            left = leftovers(scratch)
            node.shutdown()
        compared, surprises = judge(case, done, folder / "gpu-sampler-hardware.json")
        return done.stdout, compared, surprises + [f"it left {it} behind" for it in left]

    def _false_tree(self, folder: Path) -> Path:
        prefix, other_driver = folder / "prefix", folder / "libnvidia-ml.so.550.163.01"
        (prefix / PROXY).parent.mkdir(parents=True)
        (prefix / "bin").symlink_to(self._prefix / "bin")
        (prefix / PROXY).symlink_to(shutil.copy(self._simulator, other_driver))
        shutil.copy(ROOT / "sampler/simulator/scenarios/healthy.toml", f"{prefix / PROXY}.toml")
        return prefix


def leftovers(scratch: Path) -> list[str]:
    """What is in that folder, and each process that was given a path in it."""
    files = [file for part in ("cmdline", "environ") for file in glob.glob(f"/proc/[0-9]*/{part}")]
    search = ["grep", "--files-with-matches", "--no-messages", "--fixed-strings", "--file=-", *files]
    found = subprocess.run(search, input=f"{scratch}/", capture_output=True, text=True)
    return os.listdir(scratch) + found.stdout.split()


def judge(
    case: Case, done: "subprocess.CompletedProcess[str]", file: Path
) -> tuple[set[str], list[str]]:
    surprises = []
    if done.returncode != case.exit_code:
        surprises.append(f"it exited {done.returncode}, not {case.exit_code}")
    if case.says not in " ".join(done.stdout.split()):
        surprises.append(f"it did not say {case.says!r}")
    if case.exit_code == 2:
        return set(), surprises
    report = json.loads(file.read_text())
    if report["passed"] != (case.exit_code == 0):
        surprises.append(f"its report has passed = {report['passed']}")
    if case.has_driver and not (report["simulated"] and "is simulated" in done.stdout):
        surprises.append("it did not say that the driver is simulated")
    verdicts = {verdict["name"]: verdict["passed"] for verdict in report["comparisons"]}
    failed = {name for name, passed in verdicts.items() if not passed} - set(case.may_fail)
    surprises += [f"{name} failed" for name in sorted(failed - set(case.fails))]
    surprises += [f"{name} did not fail" for name in case.fails if name not in failed]
    return set(verdicts), surprises


def build_simulator() -> Path:
    run("cargo", "build", "--quiet", "--locked", "-p", "gpu-sampler-simulator")
    return ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/libgpu_sampler_simulator.so"


def build_package(folder: Path) -> None:
    target = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "python"
    run("cargo", "build", "--quiet", "--locked", "--manifest-path=client/python/Cargo.toml", "--target-dir", target)
    shutil.copytree(ROOT / "client/python/gpu_sampler", folder)
    shutil.copy(target / "debug/lib_native.so", folder / "_native.abi3.so")


def run(*command: "str | Path") -> None:
    subprocess.run(command, cwd=ROOT, check=True)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, help="an installed tree (default: build one)")
    parser.add_argument("--simulator", type=Path, help="the simulated driver (default: build it)")
    parser.add_argument("--python", default=sys.executable, help="the path of the check's Python")
    parser.add_argument("--verbose", action="store_true", help="show the output of every case")
    options = parser.parse_args()

    compared, is_sound = set(), True
    with tempfile.TemporaryDirectory() as work, ThreadPoolExecutor(len(CASES)) as pool:
        outcomes = pool.map(Bench(Path(work), options).attempt, CASES)
        for case, (output, names, surprises) in zip(CASES, outcomes):
            print(f"{'FAIL' if surprises else 'ok':5}{case.name}", *surprises, sep="\n     ")
            if surprises or options.verbose:
                print(output)
            compared |= names if case is HEALTHY else set()
            is_sound &= not surprises
    one_sided = compared ^ {name for case in CASES for name in case.fails}
    if one_sided:
        print(f"Not seen both passing and failing: {', '.join(sorted(one_sided))}")
    elif is_sound:
        print(f"Each of {len(compared)} comparisons was seen to pass and to fail.")
    return 0 if is_sound and not one_sided else 1


if __name__ == "__main__":
    sys.exit(main())
