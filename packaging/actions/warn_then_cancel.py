#!/usr/bin/env python3
"""For ON_IDLE: warns a job's owner, and cancels the job if it stays idle."""

import json
import os
import sys
from pathlib import Path
from typing import Set

sys.dont_write_bytecode = True
from warn import options, succeeds, tell  # noqa: E402

EXEMPTIONS = ["partition", "qos", "account", "user"]


def names(text: str) -> Set[str]:
    return set(text.lower().replace(",", " ").split())


def main() -> None:
    parser = options(__doc__)
    parser.add_argument("--warnings", type=int, default=2, help="how many come before the cancellation")
    parser.add_argument("--most-cancelled", type=int, default=5, help="in one sweep")
    for key in EXEMPTIONS:
        parser.add_argument(f"--exempt-{key}", action="append", default=[], metavar="NAME[,NAME]")
    settings = parser.parse_args()
    if settings.warnings < 1:
        parser.error("no job is cancelled without a warning")
    job = json.load(sys.stdin.buffer)

    def is_exempt(key: str) -> bool:
        exempt = names(",".join(getattr(settings, f"exempt_{key}")))
        # A job of which that is unknown may be exempt, and a heterogeneous one is if any part is.
        return bool(exempt) and (job[key] is None or bool(exempt & names(job[key])))

    # The count rises only when this program succeeds, so it counts the warnings that were sent.
    left = settings.warnings + 1 - int(os.environ["GPU_SAMPLER_IDLE_COUNT"])
    exempt = any(map(is_exempt, EXEMPTIONS))
    if exempt or left > 0:
        threat = f"It will be cancelled if it stays idle. This is warning {settings.warnings + 1 - left} of {settings.warnings}."
        is_told = tell(job, settings, "is idle", "Please end it if it is stuck." if exempt else threat)
        sys.exit(0 if is_told else "the warning has not got through")

    label = os.environ["GPU_SAMPLER_JOB"]
    cancelled = Path(os.environ["GPU_SAMPLER_SWEEP_DIR"], "cancelled")
    cancelled.mkdir(exist_ok=True)
    if len(list(cancelled.iterdir())) >= settings.most_cancelled:
        sys.exit(f"job {label} is spared for now, since this sweep has cancelled {settings.most_cancelled}")
    # The reason comes first, while the job's output is still open.
    if not tell(job, settings, "is being cancelled", "Others are waiting for them."):
        sys.exit(f"job {label} is spared for now, since the reason has not got through")
    (cancelled / label).touch()
    sys.exit(0 if succeeds(["scancel", label]) else "scancel has failed")


main()
