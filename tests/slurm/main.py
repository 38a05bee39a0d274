"""main.py [stock|proxy|both] [CASE...]  Runs each case on a node of its own, and prints the table."""

import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cases  # noqa: F401 (declares them)
import controller
from check import CASES, CGROUP, PATIENCE, WORKS, Broken, slurm_version, until
from node import MAILBOX, RECORDS

HERE = Path(__file__).parent
SIDES = {"stock": ["stock"], "proxy": ["proxy"], "both": ["stock", "proxy"]}


def run_case(side, name):
    """What happened, and whether that was expected."""
    folder = Path(f"/shared/{side}-{name}")
    folder.mkdir()
    result = folder / "result"
    command = [HERE / "machine.sh", folder.name, "python3", HERE / "on_node.py", name]
    environment = os.environ | {"SYSTEMD": "1" if CASES[name].systemd else ""}
    began = time.monotonic()
    with open(folder / "case.log", "w") as log:
        machine = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def ended():
        is_over = machine.poll() is not None
        return (result.exists() and result.read_text()) or (is_over and "the case itself failed")

    try:
        outcome = until(ended, "the case does not end", CASES[name].patience * PATIENCE)
    except Broken as broken:
        outcome = broken.args[0]
    machine.kill()
    machine.wait()
    expected = bool(re.fullmatch(CASES[name].stock if side == "stock" else WORKS, outcome))
    verdict = "ok" if expected else "FAILED"
    report = [f"{verdict}: {side} {name}: {outcome} ({time.monotonic() - began:.0f} s)"]
    for file in [] if expected else sorted(folder.glob("*.log")):
        lines = file.read_text(errors="replace").splitlines()[-12:]
        report += [f"    {file.name}: {line[:400]}" for line in lines]
    print("\n".join(report) + "\n", end="")
    return outcome, expected


def run_together(runs):
    nodes = {f"{side}-{name}": CASES[name] for side, name in runs}
    nodes |= {f"{side}-{name}-peer": CASES[name] for side, name in runs if CASES[name].peer}
    if any(CASES[name].alone for _, name in runs):
        for file in [*MAILBOX.iterdir(), *RECORDS.glob("*")]:
            shutil.rmtree(file) if file.is_dir() else file.unlink()
    with controller.serving(nodes), ThreadPoolExecutor(int(os.environ["JOBS"] or 6)) as pool:
        return dict(zip(runs, pool.map(run_case, *zip(*runs))))


def main(arguments):
    sides = SIDES[arguments.pop(0) if arguments and arguments[0] in SIDES else "both"]
    offered = [
        name
        for name, case in CASES.items()
        if CGROUP in case.cgroups and slurm_version() >= case.since
    ]
    if unknown := set(arguments) - set(offered):
        sys.exit(f"no case {', '.join(unknown)}; there are: {' '.join(offered)}")
    usual = [name for name in offered if not CASES[name].on_request]
    names = list(dict.fromkeys(arguments)) or usual
    runs = [
        (side, name) for name in names for side in sides if side == "proxy" or CASES[name].stock
    ]
    if not runs:
        sys.exit("these cases run only with the proxy")

    controller.start()
    results = {}
    # Slurm takes a long time to reconfigure while some of its nodes do not answer.
    groups = [[run] for run in runs if CASES[run[1]].alone]
    together = [run for run in runs if [run] not in groups]
    by_configuration = {}
    for side, name in together:
        case = CASES[name]
        by_configuration.setdefault((case.auth, case.hooks, case.settings), []).append((side, name))
    for group in [*groups, *by_configuration.values()]:
        results |= run_together(group)

    rows = [["case", *sides]]
    rows += [[name, *(results.get((side, name), "-")[0] for side in sides)] for name in names]
    widths = [max(map(len, column)) for column in zip(*rows)]
    print("", *("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows), "", sep="\n")
    failed = sum(not expected for _, expected in results.values())
    print(f"{len(results) - failed} passed, {failed} failed")
    sys.exit(failed > 0)


main(sys.argv[1:])
