"""The first part of the check: one job under `gpu-sampler run`, looked at from every side."""

import contextlib
import json
import os
import tempfile
import time
from pathlib import Path
from typing import List

import compare
import smi
from children import Child, Trouble, kill_samplers, script
from compare import ByPid, Json
from report import Report
from tree import Tree

# The driver's utilisation and power are means over as much as a second.
SETTLE_SECONDS = 2
WATCH_SECONDS = 4
REST_SECONDS = 4
RECOVERY_SECONDS = 10
POLL_SECONDS = 0.6


class Trial:
    def __init__(self, tree: Tree, uuid: str, report: Report) -> None:
        self._tree, self._uuid, self._report = tree, uuid, report

    def run(self) -> None:
        with contextlib.ExitStack() as stack:
            totals = Path(stack.enter_context(tempfile.TemporaryDirectory()), "totals.json")
            # It holds the GPUs open, so that no later start is slow for want of persistence mode.
            library = os.environ.get("GPU_SAMPLER_LIBRARY") or "libnvidia-ml.so.1"
            self._direct = stack.enter_context(_caller("the real library", library))
            self._proxy = stack.enter_context(_caller("the proxy", self._tree.proxy))
            self._compare_discovery()

            meter = stack.enter_context(smi.Meter(self._uuid))
            run = self._tree.command("run", "--interval", "500ms", "--report", str(totals), "--")
            self._job = stack.enter_context(Child("the job", run + script("job.py", self._uuid)))
            self._pids: List[int] = self._job.read()
            self._compare_memory()
            doctor = self._tree.doctor()
            self._report.attach("doctor", doctor)
            self._job.ask("work")
            time.sleep(SETTLE_SECONDS)
            self._compare_device()
            self._compare_sm_use()
            held = self._kill_samplers()
            self._job.ask("rest")
            time.sleep(REST_SECONDS)
            self._job.text()
            meter.finish()

            self._compare_totals(json.loads(totals.read_bytes()), held, meter)
            timings = self._direct.ask("timings"), self._proxy.ask("timings")
            self._report.time_calls(*timings, doctor)

    def _compare_discovery(self) -> None:
        direct, proxy = self._direct.ask("discover"), self._proxy.ask("discover")
        self._report.attach("discovery", {"library": direct, "proxy": proxy})
        self._report.add(compare.discovery(proxy, direct))

    def _compare_memory(self) -> None:
        before = compare.compute_memory(self._gpu(self._tree.sample()))
        self._job.ask("hold")
        gpu, theirs = self._gpu(self._tree.sample()), self._held()
        self._index: int = gpu["index"]
        ours, poll = compare.compute_memory(gpu), self._proxy.ask("poll")
        self._report.attach("memory", {"before": before, "smi": theirs, "ours": ours, "poll": poll})
        self._report.add(
            compare.growth(self._pids, before, ours),
            compare.memory("sample: process memory", ours, theirs),
            compare.memory("proxy: process memory", self._polled_memory(poll), theirs),
            compare.isolation(self._proxy.ask("mapped"), self._tree.proxy),
        )

    def _compare_device(self) -> None:
        before, sample, after = smi.gpu(self._uuid), self._tree.sample(), smi.gpu(self._uuid)
        readings = [before._asdict(), after._asdict()]
        self._report.attach("busy", {"sample": sample, "smi": readings})
        self._report.add(compare.health(sample), *compare.device(self._gpu(sample), before, after))
        self._report.add(*compare.condition(self._gpu(sample), before, after))

    def _compare_sm_use(self) -> None:
        """`watch`, pmon and the polls of both libraries cover the same seconds."""
        command = self._tree.command("watch", "--json", "--count", str(WATCH_SECONDS + 1))
        with Child("gpu-sampler watch", command) as watch:
            watch.read()
            self._proxy.ask("poll")
            with smi.start_pmon(self._uuid, WATCH_SECONDS) as pmon:
                polls = [self._poll_after_a_second() for _ in range(WATCH_SECONDS)]
                lists = [self._gpu(watch.read())["processes"] or [] for _ in polls]
                theirs = pmon.text()
        sampled = [{process["pid"]: process["sm_percent"] for process in each} for each in lists]
        polled = [
            compare.polled(it["proxy"], self._index, self._pids, "sm_percent") for it in polls
        ]
        self._report.attach("sm", {"watch": sampled, "polls": polls, "pmon": theirs.splitlines()})
        self._report.add(
            compare.sm_use("sample: process SM", self._pids, sampled, theirs),
            compare.sm_use("proxy: process SM", self._pids, polled, theirs),
        )

    def _poll_after_a_second(self) -> Json:
        time.sleep(1)
        return {"proxy": self._proxy.ask("poll"), "library": self._direct.ask("poll")}

    def _kill_samplers(self) -> ByPid:
        """Then the job grows, which only a new sampler can see. Returns what the job holds."""
        kill_samplers(self._job)
        killed = kill_samplers(self._proxy)
        self._job.ask("hold")
        held, deadline = self._held(), time.monotonic() + RECOVERY_SECONDS
        while True:
            poll = self._proxy.ask("poll")
            verdict = compare.proxy_recovery(killed, poll["errors"], self._polled_memory(poll), held)
            if verdict.passed or not killed or time.monotonic() > deadline:
                self._report.add(verdict)
                return held
            time.sleep(POLL_SECONDS)

    def _compare_totals(self, totals: Json, held: ByPid, meter: smi.Meter) -> None:
        start = meter.readings[0][0]
        readings = [
            (round(when - start, 2), it.utilization, it.power) for when, it in meter.readings
        ]
        self._report.attach("run", {"report": totals, "smi_seconds_percent_watts": readings})
        busy = meter.integral("utilization")
        self._report.add(
            compare.run_recovery(totals),
            *compare.totals(totals, held, busy and busy / 100, meter.integral("power")),
        )

    def _held(self) -> ByPid:
        held = smi.processes(self._uuid)
        if set(held) != set(self._pids):
            raise Trouble(
                f"nvidia-smi lists the pids {sorted(held)}, and the job's are {self._pids}. "
                "Run the check in the host's PID namespace, without MPS, on a GPU of its own"
            )
        return held

    def _polled_memory(self, poll: Json) -> ByPid:
        return compare.polled_memory(poll, self._index, self._pids)

    def _gpu(self, sample: Json) -> Json:
        gpus: List[Json] = sample["gpus"] or []
        for gpu in gpus:
            if gpu["uuid"] == self._uuid:
                return gpu
        raise Trouble(f"a sample lacks {self._uuid}: {compare.health(sample).ours}")


def _caller(name: str, library: object) -> Child:
    return Child(f"the caller of {name}", script("caller.py", library))
