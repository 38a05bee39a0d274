"""Every comparison and its tolerance. docs/hardware.md gives the reasons. Nothing here does I/O."""

from pathlib import Path
from typing import Any, Dict, Iterator, List, Mapping, NamedTuple, Optional, Sequence

import smi
from job import LOADS

MIB = 1 << 20
ROUNDING_MIB = 1
PAGE_MIB = 2
UTILIZATION_POINTS = 10
PROCESS_SM_POINTS = 25
TOTAL_SM_POINTS = 15
LEAST_BUSY_PERCENT = 70
POWER_SHARE = 0.10
ENERGY_SHARE = 0.15
TEMPERATURE_DEGREES = 3
CLOCK_MHZ = 150
THROTTLE_BITS = {"sw_power_cap": 0x04, "sw_thermal": 0x20, "hw_thermal": 0x40, "hw_slowdown": 0x08, "hw_power_brake": 0x80}
ACTIVITY_POINTS = 15
MEASURED_SECONDS = 3
SM_SECONDS = 1.5
IDLE_SECONDS = 2.5
LEAST_COVERAGE = 0.8

Json = Dict[str, Any]
ByPid = Mapping[int, Optional[float]]


class Verdict(NamedTuple):
    name: str
    passed: bool
    ours: str
    reference: str


def health(sample: Json) -> Verdict:
    problems = [problem["message"] for problem in sample["problems"]]
    return Verdict("sample: problems", not problems, "; ".join(problems) or "none", "none")


def identity(sample: Json, gpus: List[smi.Gpu]) -> Verdict:
    driver = sample["driver"]["version"]
    ours = {
        gpu["uuid"]: (gpu["name"], gpu["pci_address"], driver)
        for gpu in sample["gpus"]
        if gpu["status"] != "no_permission" and gpu["vendor"] != "amd"
    }
    theirs = {gpu.uuid: (gpu.name, gpu.pci_address, gpu.driver) for gpu in gpus}
    return _same("sample: identity", ours, theirs, f"{len(gpus)} GPU{'s' * (len(gpus) > 1)}")


def device(gpu: Json, before: smi.Gpu, after: smi.Gpu) -> Iterator[Verdict]:
    """A figure moves, so ours is held against a reading from either side of it."""
    for name, ours, figure, unit, slack in (
        ("total memory", _mib(gpu["memory_total_bytes"]), "memory_total", "MiB", ROUNDING_MIB),
        ("used memory", _mib(gpu["memory_used_bytes"]), "memory_used", "MiB", PAGE_MIB),
        ("utilisation", gpu["utilization_percent"], "utilization", "%", UTILIZATION_POINTS),
    ):
        readings = [getattr(before, figure), getattr(after, figure)]
        yield near(f"sample: {name}", ours, readings, unit, slack)
    watts = gpu["power_milliwatts"] and gpu["power_milliwatts"] / 1000
    yield _metered("sample: power", watts, [before.power, after.power], "W", POWER_SHARE)


def condition(gpu: Json, before: smi.Gpu, after: smi.Gpu) -> Iterator[Verdict]:
    """A GPU may lack any of these, and then unknown is the right answer."""
    limit = gpu["power_limit_milliwatts"] and gpu["power_limit_milliwatts"] / 1000
    for name, ours, figure, unit, slack in (
        ("power limit", limit, "power_limit", "W", 1),
        ("temperature", gpu["temperature_celsius"], "temperature", "C", TEMPERATURE_DEGREES),
        ("SM clock", gpu["sm_clock_mhz"], "sm_clock", "MHz", CLOCK_MHZ),
        ("memory clock", gpu["memory_clock_mhz"], "memory_clock", "MHz", CLOCK_MHZ),
        ("bandwidth", gpu["memory_bandwidth_percent"], "memory_bandwidth", "%", UTILIZATION_POINTS),
        ("corrected", gpu["ecc_corrected_errors"], "ecc_corrected", "errors", 0),
        ("uncorrected", gpu["ecc_uncorrected_errors"], "ecc_uncorrected", "errors", 0),
    ):
        readings = [getattr(before, figure), getattr(after, figure)]
        verdict = near(f"sample: {name}", ours, readings, unit, slack)
        yield verdict._replace(passed=True) if {ours, *readings} == {None} else verdict
    theirs = [_reasons(reading.throttle_bits) for reading in (before, after)]
    found = gpu["throttle_reasons"]
    reasons = "unknown" if found is None else ",".join(found) or "none"
    yield Verdict("sample: throttling", reasons in theirs, reasons, " to ".join(dict.fromkeys(theirs)))


def _reasons(bits: Optional[float]) -> str:
    if bits is None:
        return "unknown"
    return ",".join(name for name, bit in THROTTLE_BITS.items() if int(bits) & bit) or "none"


def compute_memory(gpu: Json) -> ByPid:
    listed = (process for process in gpu["processes"] or [] if "compute" in process["kinds"])
    return {process["pid"]: _mib(process["memory_bytes"]) for process in listed}


def polled(poll: Json, index: int, pids: List[int], figure: str) -> Dict[int, int]:
    """Each pid's figure as Slurm takes it: summed over the lists, and 0 if it is in none."""
    records = poll["gpus"][index][figure] if index < len(poll["gpus"]) else []
    return {pid: sum(value for owner, value in records if owner == pid) for pid in pids}


def polled_memory(poll: Json, index: int, pids: List[int]) -> ByPid:
    return {pid: _mib(size) for pid, size in polled(poll, index, pids, "memory_bytes").items()}


def memory(name: str, ours: ByPid, theirs: ByPid, slack: float = ROUNDING_MIB) -> Verdict:
    passed = set(ours) == set(theirs) and all(
        _is_near(ours[pid], [theirs[pid]], slack) for pid in theirs
    )
    return Verdict(name, passed, _by_pid(ours, "MiB"), _by_pid(theirs, "MiB"))


def growth(pids: List[int], before: ByPid, after: ByPid) -> Verdict:
    """The one comparison of memory that does not rest on NVML for its reference."""
    grown = {pid: (after.get(pid) or 0) - (before.get(pid) or 0) for pid in pids}
    asked = {pid: load.mebibytes for pid, load in zip(pids, LOADS)}
    return memory("sample: allocations", grown, asked, PAGE_MIB)


def sm_use(name: str, pids: List[int], ours: Sequence[ByPid], pmon: str) -> Verdict:
    """`ours` has the SM use in each of the seconds that pmon watched."""
    columns = smi.sm_percents(pmon)
    means = {pid: _mean([second.get(pid) for second in ours]) for pid in pids}
    theirs = {pid: _mean(columns.get(pid, [])) for pid in pids}
    total = _sum(list(means.values()))
    passed = (
        all(_is_near(means[pid], [theirs[pid]], PROCESS_SM_POINTS) for pid in pids)
        and _is_near(total, [_sum(list(theirs.values()))], TOTAL_SM_POINTS)
        # Or a driver that reports nothing would agree with itself.
        and (total or 0) >= LEAST_BUSY_PERCENT
        and all(bool(means[pid]) == load.works for pid, load in zip(pids, LOADS))
    )
    return Verdict(name, passed, _by_pid(means, "%"), _by_pid(theirs, "%"))


def discovery(proxy: Json, library: Json) -> Verdict:
    return _same("proxy: discovery", proxy, library, f"{len(library)} answers")


def isolation(mapped: List[str], proxy: Path) -> Verdict:
    foreign = [file for file in mapped if Path(file).parent != proxy.parent]
    alone = "only the proxy mapped"
    return Verdict("proxy: isolation", not foreign, ", ".join(foreign) or alone, alone)


def proxy_recovery(killed: List[int], errors: List[str], ours: ByPid, theirs: ByPid) -> Verdict:
    """The job has grown since the kill, so figures from before it cannot pass."""
    verdict = memory("proxy: after the kill", ours, theirs)
    faults = sorted(set(errors)) if killed else ["it had no sampler"]
    return verdict._replace(passed=False, ours="; ".join(faults)) if faults else verdict


def run_recovery(report: Json) -> Verdict:
    sampler, wanted = report["sampler"], "2 starts, running"
    ours = f"{sampler['starts']} starts, {sampler['state']}"
    if all(problem["kind"] != "crash" for problem in report["problems"]):
        ours += ", no crash noted"
    return Verdict("run: after the kill", ours == wanted, ours, wanted)


def totals(
    report: Json,
    held: ByPid,
    busy_seconds: Optional[float],
    joules: Optional[float],
    of: str = "run",
) -> Iterator[Verdict]:
    coverage, elapsed = report["coverage"], report["elapsed_seconds"]
    gap = (1 - coverage) * elapsed
    idle_seconds = None if busy_seconds is None else elapsed - busy_seconds
    peak, slack = _mib(report["memory_peak_bytes"]), ROUNDING_MIB * len(held)
    least = f"{LEAST_COVERAGE} or more"
    yield Verdict(f"{of}: coverage", coverage >= LEAST_COVERAGE, str(coverage), least)
    yield near(f"{of}: peak memory", peak, [_sum(list(held.values()))], "MiB", slack)
    yield near(f"{of}: SM time", report["sm_seconds"], [busy_seconds], "s", SM_SECONDS + gap)
    yield near(f"{of}: idle time", report["idle_seconds"], [idle_seconds], "s", IDLE_SECONDS + gap)
    yield _metered(f"{of}: energy", report["energy_joules"], [joules], "J", ENERGY_SHARE)


def window(
    report: Json, held: ByPid, busy_seconds: Optional[float], joules: Optional[float]
) -> Iterator[Verdict]:
    return totals(report, held, busy_seconds, joules, of="track")


def record(
    job: Json, seconds: float, held: ByPid, busy_seconds: Optional[float], joules: Optional[float]
) -> Iterator[Verdict]:
    """`seconds` lay between the hooks."""
    measured = job["gpus"][0]["sm_measured_seconds"] if job["gpus"] else None
    yield near("hooks: measured time", measured, [seconds], "s", MEASURED_SECONDS)
    figures = {**job, "idle_seconds": job["idle_gpu_seconds"]}
    yield from totals(figures, held, busy_seconds, joules, of="hooks")


def agent(status: Json, gpu: smi.Gpu) -> Verdict:
    """What the agent knows of the running job, as `status` shows it."""
    percents = [it["sm_percent"] for job in status["jobs"] for it in job["gpus"]]
    ours = _sum(percents) if percents else None
    return near("agent: SM use now", ours, [gpu.utilization], "%", PROCESS_SM_POINTS)


def fitness(code: Optional[int], said: str, gpus: List[smi.Gpu], actions: List[str]) -> Verdict:
    """The check was asked to fail a GPU that is lost, needs a reset or has uncorrected errors."""
    asks = any("reset" in action.lower() or "reboot" in action.lower() for action in actions)
    is_sick = asks or any(gpu.ecc_uncorrected for gpu in gpus)
    ours = "fit" if code == 0 else said or f"exit status {code}"
    return Verdict("health check: verdict", code == int(is_sick), ours, "sick" if is_sick else "fit")


def activity(ours: List[Optional[float]], theirs: List[Optional[float]]) -> Verdict:
    """A GPU before Hopper has no performance counters, and then unknown is the right answer."""
    mean, reference = (_mean([it for it in each if it is not None]) for each in (ours, theirs))
    verdict = near("sample: SM activity", mean, [reference], "%", ACTIVITY_POINTS)
    return verdict._replace(passed=True) if {mean, reference} == {None} else verdict


def _same(name: str, ours: Json, theirs: Json, summary: str) -> Verdict:
    keys = sorted((key for key in {*ours, *theirs} if ours.get(key) != theirs.get(key)), key=str)
    left, right = ("; ".join(f"{key}: {side.get(key)}" for key in keys) for side in (ours, theirs))
    return Verdict(name, not keys, left or summary, right or summary)


def _metered(
    name: str, ours: Optional[float], readings: List[Optional[float]], unit: str, share: float
) -> Verdict:
    """Some GPUs have no power meter, and then unknown is the right answer."""
    verdict = near(name, ours, readings, unit, share * (readings[0] or 0))
    return verdict._replace(passed=True) if {ours, *readings} == {None} else verdict


def near(
    name: str, ours: Optional[float], readings: List[Optional[float]], unit: str, slack: float
) -> Verdict:
    reference = " to ".join(dict.fromkeys(map(_figure, readings)))
    passed = _is_near(ours, readings, slack)
    return Verdict(name, passed, _with(_figure(ours), unit), _with(reference, unit))


def _is_near(ours: Optional[float], readings: List[Optional[float]], slack: float) -> bool:
    known = [reading for reading in readings if reading is not None]
    return ours is not None and bool(known) and min(known) - slack <= ours <= max(known) + slack


def _sum(figures: Sequence[Optional[float]]) -> Optional[float]:
    return None if None in figures else sum(figure or 0 for figure in figures)


def _mean(figures: Sequence[Optional[float]]) -> Optional[float]:
    total = _sum(figures)
    return None if total is None or not figures else total / len(figures)


def _mib(size: Optional[int]) -> Optional[float]:
    return None if size is None else size / MIB


def _figure(figure: Optional[float]) -> str:
    return (
        "unknown" if figure is None else f"{figure:.{0 if figure >= 100 else 1}f}".replace(".0", "")
    )


def _with(figures: str, unit: str) -> str:
    return figures if figures == "unknown" else f"{figures} {unit}".replace(" %", "%")


def _by_pid(figures: ByPid, unit: str) -> str:
    return _with(" ".join(_figure(figures[pid]) for pid in sorted(figures)) or "unknown", unit)
