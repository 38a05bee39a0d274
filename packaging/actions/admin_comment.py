#!/usr/bin/env python3
"""For ON_END: writes a job's figures into its AdminComment, in the form JS1 of jobstats."""

import base64
import gzip
import json
import os
import subprocess
import sys
from typing import Any, Dict, Optional

LEAST_COVERAGE = 0.9


def of_host(job: Dict[str, Any], host: Dict[str, Any]) -> Optional[Dict[str, Any]]:
    """The form cannot say that a figure is unknown, so then there is none."""
    gpus = [gpu for gpu in job["gpus"] if gpu["node"] == host["node"] and gpu["held"]]
    # The slices of one GPU all have its index.
    has_slices = len({gpu["index"] for gpu in gpus}) < len(gpus)
    names = [gpu["uuid"] if has_slices else str(gpu["index"]) for gpu in gpus]
    node = {
        "cpus": host["cpus"],
        "total_time": host["cpu_seconds"],
        "used_memory": host["host_memory_peak_bytes"],
        "total_memory": host["host_memory_limit_bytes"],
    }
    of_gpus = {
        "gpu_utilization": [gpu["sm_mean_percent"] for gpu in gpus],
        "gpu_used_memory": [gpu["memory_peak_bytes"] for gpu in gpus],
        "gpu_total_memory": [gpu["memory_total_bytes"] for gpu in gpus],
    }
    if not gpus or None in node.values() or any(None in values for values in of_gpus.values()):
        return None
    return {**node, **{key: dict(zip(names, values)) for key, values in of_gpus.items()}}


def comment(job: Dict[str, Any]) -> Optional[str]:
    nodes = {host["node"]: of_host(job, host) for host in job["hosts"]}
    # Slurm would put the figures of all of a requeued job's runs beside the last.
    is_whole = job["state"] == "ended" and job["restarts"] == 0 and job["coverage"] >= LEAST_COVERAGE
    if not is_whole or not nodes or None in nodes.values() or job["elapsed_seconds"] < 1:
        return None
    count = sum(bool(gpu["held"]) for gpu in job["gpus"])
    summary = {"gpus": count, "total_time": round(job["elapsed_seconds"]), "nodes": nodes}
    # Slurm does not escape it for SQL, and base64 needs none.
    return "JS1:" + base64.b64encode(gzip.compress(json.dumps(summary).encode())).decode()


def main() -> None:
    label, text = os.environ["GPU_SAMPLER_JOB"], comment(json.load(sys.stdin.buffer))
    ask = ["sacct", "--noheader", "--parsable2", "--allocations", "--format=AdminComment", "--jobs", label]
    if text and not subprocess.check_output(ask).strip():
        change = ["sacctmgr", "--immediate", "modify", "job", "where", f"jobid={label}"]
        subprocess.check_call([*change, "set", f"admincomment={text}"], stdout=subprocess.DEVNULL)


main()
