"""Samples and totals. Their attributes are the keys that `docs/json.md` describes."""

from __future__ import annotations

import copy
from typing import Any, ClassVar

from . import _notebook


class Record:
    """One object of the JSON. None means unknown, never zero."""

    # The class of the objects under each key that has any, and the keys that `repr` shows.
    _parts: ClassVar[dict[str, type[Record]]] = {}
    _shown: ClassVar[str] = ""

    def __init__(self, document: dict[str, Any]) -> None:
        self._document = document
        for key, value in document.items():
            if key in self._parts and value is not None:
                part = self._parts[key]
                value = [part(item) for item in value] if isinstance(value, list) else part(value)
            setattr(self, key, value)

    def to_dict(self) -> dict[str, Any]:
        """As `json.dump` takes it."""
        return copy.deepcopy(self._document)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._document == other._document

    def __repr__(self) -> str:
        keys = self._shown.split() or self._document
        return f"{type(self).__name__}({', '.join(f'{k}={getattr(self, k)!r}' for k in keys)})"


class Problem(Record):
    """Why a figure, a GPU or a whole sample is missing."""

    kind: str
    gpu: str | None
    gpu_index: int | None
    call: str | None
    message: str

    _shown = "kind message"


class Sampler(Record):
    """How the sampling itself is doing."""

    starts: int
    state: str
    strikes: int
    stuck: int
    confined: bool | None


class Driver(Record):
    """The driver that gave a sample."""

    version: str | None
    library: str | None
    process_record_bytes: int | None


class Process(Record):
    """One process on one GPU."""

    pid: int
    kinds: list[str]
    memory_bytes: int | None
    sm_percent: int | None
    mig_uuid: str | None
    memory_bandwidth_percent: int | None
    encoder_percent: int | None
    decoder_percent: int | None
    occupancy_percent: int | None

    _shown = "pid memory_bytes sm_percent"


class Slice(Record):
    """One MIG slice of a GPU."""

    uuid: str
    memory_total_bytes: int | None
    memory_used_bytes: int | None
    utilization_percent: int | None


class Gpu(Record):
    """One GPU at one moment."""

    index: int
    status: str
    uuid: str | None
    name: str | None
    vendor: str | None
    pci_address: str | None
    minor: int | None
    memory_total_bytes: int | None
    memory_used_bytes: int | None
    memory_unattributed_bytes: int | None
    utilization_percent: int | None
    power_milliwatts: int | None
    energy_millijoules: int | None
    temperature_celsius: int | None
    power_limit_milliwatts: int | None
    sm_clock_mhz: int | None
    memory_clock_mhz: int | None
    memory_bandwidth_percent: int | None
    throttle_reasons: list[str] | None
    ecc_corrected_errors: int | None
    ecc_uncorrected_errors: int | None
    remap_pending: bool | None
    remap_failed: bool | None
    last_xid: int | None
    xid_errors: int | None
    sm_active_percent: int | None
    tensor_active_percent: int | None
    board_index: int | None
    needs_reset: bool | None
    window_milliseconds: int | None
    mig: list[Slice] | None
    processes: list[Process] | None
    unlisted_processes: list[Process] | None

    _parts = {"mig": Slice, "processes": Process, "unlisted_processes": Process}
    _shown = "index name status memory_used_bytes utilization_percent power_milliwatts"


class Sample(Record):
    """Every GPU at one moment. If the attempt failed, `gpus` is None and `problems` says why."""

    schema: int
    time: str | None
    source: str
    driver: Driver
    gpus: list[Gpu] | None
    sampler: Sampler
    problems: list[Problem]

    _parts = {"driver": Driver, "gpus": Gpu, "sampler": Sampler, "problems": Problem}
    _shown = "source gpus problems"


class Usage(Record):
    """The figures that a job and each of its GPUs have alike."""

    coverage: float
    memory_peak_bytes: int | None
    memory_mean_bytes: int | None
    sm_mean_percent: float | None
    sm_seconds: float | None
    sm_measured_seconds: float
    idle_seconds: float | None
    energy_joules: float | None
    energy_share_joules: float | None
    energy_measured_joules: float | None
    energy_coverage: float


class GpuTotals(Usage):
    """What a job used of one GPU, and what happened to that GPU meanwhile."""

    uuid: str
    index: int | None
    name: str | None
    energy_method: str | None
    sm_method: str | None
    used: bool
    shared: bool
    throttled_seconds: float | None
    throttle_seconds_by_reason: dict[str, float] | None
    xids: list[int] | None
    ecc_uncorrected_errors: int | None

    _shown = "uuid memory_peak_bytes sm_mean_percent energy_joules"


class Totals(Usage):
    """What a job used. `coverage` is the share of its time that was measured."""

    schema: int
    source: str
    elapsed_seconds: float
    gpus: list[GpuTotals]
    device_sm_mean_percent: float | None
    device_memory_peak_bytes: int | None
    timeline: list[float | None]
    sampler: Sampler
    problems: list[Problem]

    _parts = {"gpus": GpuTotals, "sampler": Sampler, "problems": Problem}
    _shown = (
        "source elapsed_seconds coverage memory_peak_bytes sm_mean_percent energy_joules problems"
    )

    def metrics(self, prefix: str = "") -> dict[str, float]:
        """The figures that are known, as a flat dictionary of numbers for MLflow or W&B.

        Those of each GPU start with `gpu0/` and so on, by the driver's index. `simulated` is there only
        if no figure is real.
        """
        metrics = {"simulated": 1.0} if self.source == "simulated" else {}
        metrics.update(_numbers(self._document))
        for gpu in self.gpus:
            if gpu.index is not None:
                of_gpu = _numbers(gpu._document).items()
                metrics.update({f"gpu{gpu.index}/{key}": value for key, value in of_gpu})
        return {prefix + key: value for key, value in metrics.items()}

    def _repr_html_(self) -> str:
        return _notebook.html(self)


def _numbers(document: dict[str, Any]) -> dict[str, float]:
    figures = {key: value for key, value in document.items() if key not in ("schema", "index")}
    return {key: float(value) for key, value in figures.items() if type(value) in (int, float)}
