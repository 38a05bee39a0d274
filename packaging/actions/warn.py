#!/usr/bin/env python3
"""For ON_IDLE: warns a job's owner, in the job's output and by mail. It fails if neither gets through."""

import argparse
import json
import os
import subprocess
import sys
from typing import Any, Dict, List


def options(about: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=about)
    parser.add_argument("--mail-program", default="/usr/bin/mail")
    parser.add_argument("--mail-domain", help="for a site whose user names are no addresses")
    return parser


def succeeds(command: List[str], text: str = "") -> bool:
    """No shell reads the command, so a job's name stays text."""
    try:
        return subprocess.run(command, input=text.encode(), timeout=20).returncode == 0
    except (OSError, subprocess.TimeoutExpired) as error:
        print(error, file=sys.stderr)
        return False


def tell(job: Dict[str, Any], settings: argparse.Namespace, news: str, advice: str) -> bool:
    """Returns whether the owner can be taken to know."""
    label, minutes = os.environ["GPU_SAMPLER_JOB"], int(os.environ["GPU_SAMPLER_IDLE_SECONDS"]) // 60
    subject = f"Job {label} {news}"
    line = f"{subject}: its GPUs have done nothing for {minutes} minutes. {advice}"
    # Slurm writes it into the output, which root must not open. This command takes only the raw id.
    is_notified = succeeds(["scontrol", "notify", job["job_id"], line])
    name = "".join(it if it.isprintable() else " " for it in job["name"] or "")
    body = f"{line}\n\nIts name is {name}, and `gpu-sampler job {label}` shows its figures.\n"
    address = job["user"] + (f"@{settings.mail_domain}" if settings.mail_domain else "")
    return succeeds([settings.mail_program, "-s", subject, "--", address], body) or is_notified


if __name__ == "__main__":
    given = options(__doc__).parse_args()
    is_told = tell(json.load(sys.stdin.buffer), given, "is idle", "Please end it if it is stuck.")
    sys.exit(0 if is_told else "the warning has not got through")
