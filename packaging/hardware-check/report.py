"""Prints each verdict as it comes, and keeps everything for the file that is sent to us."""

import json
import os
import platform
import statistics
import textwrap
import time
from pathlib import Path
from typing import Any, Dict, List, Optional

from compare import Verdict

WIDTH = 80
COLUMN = 24
Timings = Dict[str, List[float]]


class Report:
    def __init__(self, path: Path) -> None:
        self._path, self._began = path, time.monotonic()
        self._file = path.open("w")
        self._verdicts: List[Verdict] = []
        self._evidence: Dict[str, Any] = {}
        self._skipped: List[str] = []
        self._is_in_table = False
        self.is_simulated = False

    def attach(self, name: str, evidence: Any) -> None:
        self._evidence[name] = evidence

    def skip(self, why: str) -> None:
        self._skipped.append(why)

    def add(self, *verdicts: Verdict) -> None:
        if not self._is_in_table:
            self._is_in_table = True
            print("\n" + _row("", "COMPARISON", "OURS", "REFERENCE"))
        for verdict in verdicts:
            self._verdicts.append(verdict)
            mark = "ok" if verdict.passed else "FAIL"
            if max(len(verdict.ours), len(verdict.reference)) <= COLUMN + 1:
                print(_row(mark, verdict.name, verdict.ours, verdict.reference), flush=True)
            else:
                print(_row(mark, verdict.name, "", ""))
                say(f"ours: {verdict.ours}", indent=7)
                say(f"reference: {verdict.reference}", indent=7)

    def time_calls(self, direct: Timings, proxy: Timings, doctor: Any) -> None:
        def cell(times: Optional[List[float]]) -> str:
            return f"{statistics.median(times):9.2f}{max(times):9.2f}" if times else " " * 18

        self._is_in_table = False
        self.attach("milliseconds", {"library": direct, "proxy": proxy})
        print(f"\n{'':44}{'REAL LIBRARY':>18}{'PROXY':>18}")
        print(f"{'MILLISECONDS':44}" + f"{'MEDIAN':>9}{'MOST':>9}" * 2)
        for call in {**direct, **proxy}:
            print(f"{call:44}{cell(direct.get(call))}{cell(proxy.get(call))}")
        print(f"\n{'MILLISECONDS, IN THE SAMPLER':53}{'MOST':>9}")
        for timing in doctor["calls"] if isinstance(doctor, dict) else []:
            print(f"{timing['call']:53}{timing['slowest_microseconds'] / 1000:9.2f}")

    def finish(self, stopped_by: Optional[str]) -> bool:
        """Writes the file, and tells whether the check has passed."""
        failed = sum(not verdict.passed for verdict in self._verdicts)
        passed, seconds = not stopped_by and not failed, round(time.monotonic() - self._began)
        document = {
            "schema": 1,
            "passed": passed,
            "simulated": self.is_simulated,
            "stopped_by": stopped_by,
            "skipped": self._skipped,
            "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "elapsed_seconds": seconds,
            "system": {
                "kernel": platform.release(),
                "machine": platform.machine(),
                "libc": os.confstr("CS_GNU_LIBC_VERSION"),
                "python": platform.python_version(),
                "root": os.geteuid() == 0,
            },
            "comparisons": [verdict._asdict() for verdict in self._verdicts],
            "evidence": self._evidence,
        }
        with self._file:
            print(json.dumps(document, indent=1), file=self._file)

        count = len(self._verdicts)
        tally = f"{count - failed} of {count} comparisons hold, in {seconds} s"
        print()
        say(f"{'PASSED' if passed else 'FAILED'}: {(stopped_by or tally).rstrip('.')}.")
        for why in self._skipped:
            say(why)
        if self.is_simulated:
            say("The driver is simulated: no figure is real, and no hardware was checked.")
        print(f"The report is in {self._path}")
        return passed


def say(text: str, indent: int = 0) -> None:
    margin = " " * indent
    wrapper = textwrap.TextWrapper(WIDTH, margin, margin, break_on_hyphens=False)
    # Python 3.6 prints only ASCII in the C locale.
    print(wrapper.fill(text.encode("ascii", "backslashreplace").decode()), flush=True)


def _row(mark: str, name: str, ours: str, reference: str) -> str:
    return f"{mark:5}{name:{COLUMN}}{ours:{COLUMN + 1}} {reference}".rstrip()
