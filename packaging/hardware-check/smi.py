"""The reference: what nvidia-smi says."""

import contextlib
import threading
import time
from typing import Dict, List, NamedTuple, Optional, Tuple

from children import Child, Trouble

METER_SECONDS = 0.5


class Gpu(NamedTuple):
    """Figures are in MiB, percent, watts, °C and MHz, and None where nvidia-smi has none."""

    uuid: str
    name: str
    pci_address: str
    driver: str
    has_mig: bool
    memory_total: Optional[float]
    memory_used: Optional[float]
    utilization: Optional[float]
    power: Optional[float]
    power_limit: Optional[float]
    temperature: Optional[float]
    sm_clock: Optional[float]
    memory_clock: Optional[float]
    memory_bandwidth: Optional[float]
    ecc_corrected: Optional[float]
    ecc_uncorrected: Optional[float]
    throttle_bits: Optional[float]


def gpus(*selection: str) -> List[Gpu]:
    fields = (
        "uuid,name,pci.bus_id,driver_version,mig.mode.current,"
        "memory.total,memory.used,utilization.gpu,power.draw,enforced.power.limit,"
        "temperature.gpu,clocks.sm,clocks.mem,utilization.memory,"
        "ecc.errors.corrected.volatile.total,ecc.errors.uncorrected.volatile.total,"
        "clocks_throttle_reasons.active"
    )
    return [
        Gpu(uuid, name, address, driver, mig == "Enabled", *map(_number, figures))
        for uuid, name, address, driver, mig, *figures in _query("gpu", fields, *selection)
    ]


def gpu(uuid: str) -> Gpu:
    return gpus("-i", uuid)[0]


def processes(uuid: str) -> Dict[int, Optional[float]]:
    """The MiB that each compute process holds."""
    rows = _query("compute-apps", "pid,used_memory", "-i", uuid)
    return {int(pid): _number(memory) for pid, memory in rows if pid.isdigit()}


def start_pmon(uuid: str, seconds: int) -> Child:
    command = ["nvidia-smi", "pmon", "-i", uuid, "-s", "u", "-c", str(seconds + 1)]
    return Child("nvidia-smi pmon", command)


def sm_percents(pmon_output: str) -> Dict[int, List[float]]:
    """Each process's SM use, second by second. The first row covers no set time."""
    columns: Dict[int, List[float]] = {}
    for row in map(str.split, pmon_output.splitlines()):
        if len(row) > 3 and row[1].isdigit():
            columns.setdefault(int(row[1]), []).append(_number(row[3]) or 0)
    return {pid: column[1:] for pid, column in columns.items()}


def sm_activity(uuid: str, seconds: int) -> List[Optional[float]]:
    """Each second's share of busy SMs. It is empty if this nvidia-smi knows no performance counters."""
    command = ["nvidia-smi", "dmon", "-i", uuid, "-s", "u", "--gpm-metrics", "2", "-c", str(seconds + 1)]
    with Child("nvidia-smi dmon", command) as child:
        rows = [line.split() for line in child.output().splitlines() if line.strip()]
    if not any(row[0] == "#" and row[-1].lower() == "smutil" for row in rows):
        return []
    return [_number(row[-1]) for row in rows if row[0].isdigit()][1:]


def recovery_actions() -> List[str]:
    """What the driver asks for each GPU. Older drivers have no such field."""
    try:
        return [action for (action,) in _query("gpu", "gpu_recovery_action")]
    except Trouble:
        return []


class Meter:
    """Reads one GPU again and again for the length of a `with`."""

    def __init__(self, uuid: str) -> None:
        self.readings: List[Tuple[float, Gpu]] = []
        self._uuid = uuid
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)

    def __enter__(self) -> "Meter":
        self._read()
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set()

    def finish(self) -> None:
        self._stop.set()
        self._thread.join()
        self._read()

    def integral(self, figure: str) -> Optional[float]:
        """A figure of `Gpu` times the seconds for which it held."""
        points = [(when, getattr(reading, figure)) for when, reading in self.readings]
        if any(value is None for _, value in points):
            return None
        spans = zip(points, points[1:])
        return float(sum((end - start) * (a + b) / 2 for (start, a), (end, b) in spans))

    def _run(self) -> None:
        while not self._stop.wait(METER_SECONDS):
            # A lasting failure shows in the last reading.
            with contextlib.suppress(Trouble):
                self._read()

    def _read(self) -> None:
        reading = gpu(self._uuid)
        self.readings.append((time.monotonic(), reading))


def _query(subject: str, fields: str, *selection: str) -> List[List[str]]:
    command = ["nvidia-smi", f"--query-{subject}={fields}", "--format=csv,noheader,nounits"]
    with Child("nvidia-smi", command + list(selection)) as child:
        rows = [line.split(", ") for line in child.text().splitlines()]
    return [row for row in rows if len(row) == len(fields.split(","))]


def _number(text: str) -> Optional[float]:
    try:
        return int(text, 16) if text.startswith("0x") else float(text)
    except ValueError:
        return None
