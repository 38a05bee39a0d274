"""A researcher's loop of kernels: what `track` makes of it, and what sampling costs it."""

import statistics
import time
from typing import Dict, List

import compare
import smi
from children import Child, script
from report import Report, say
from tree import Tree

WINDOW_SECONDS = 8
ROUNDS = 3
ROUND_SECONDS = 1
INTERVALS = ["1s", "100ms"]


def compare_window(tree: Tree, uuid: str, report: Report) -> None:
    variables = {"GPU_SAMPLER_BINARY": tree.command()[0]}
    with Child("the tracked loop", script("tracked.py", uuid), variables=variables) as loop:
        if not loop.read():
            report.skip("track() was not checked, because this Python lacks the package gpu_sampler.")
            return
        with smi.Meter(uuid) as meter:
            loop.ask("work")
            time.sleep(WINDOW_SECONDS)
            held = smi.processes(uuid)
            meter.finish()
            totals = loop.ask("rest")
    report.attach("window", totals)
    busy, joules = meter.integral("utilization"), meter.integral("power")
    report.add(*compare.window(totals, held, busy and busy / 100, joules))


def time_launches(tree: Tree, uuid: str, report: Report) -> None:
    """Empty kernels feel the driver's lock the most. The rounds take turns, so that drift hits all alike."""
    rates: Dict[str, List[float]] = {interval: [] for interval in ["none", *INTERVALS]}
    with Child("a load", script("load.py"), variables={"CUDA_VISIBLE_DEVICES": uuid}) as load:
        load.read()
        for _ in range(ROUNDS):
            rates["none"].append(load.ask(f"count {ROUND_SECONDS}"))
            for interval in INTERVALS:
                command = tree.command("watch", "--json", "--interval", interval)
                with Child("gpu-sampler watch", command) as watch:
                    watch.read()
                    rates[interval].append(load.ask(f"count {ROUND_SECONDS}"))
                    watch.interrupt()
    report.attach("launches_per_second", rates)
    print(f"\n{'SAMPLING EVERY':20}{'LAUNCHES A SECOND':>20}{'CHANGE':>10}")
    for interval, each in rates.items():
        rate = statistics.median(each)
        change = rate / statistics.median(rates["none"]) - 1
        print(f"{interval:20}{rate:20.0f}{change:+10.1%}")
    noise = max(rates["none"]) / min(rates["none"]) - 1
    say(f"The rounds without sampling differ by {noise:.1%}.")
