"""Compares the AMD GPUs of a sample with rocm-smi. It puts no load on them."""

import json
from typing import Any, Dict, Iterator, List, Optional

import compare
from children import Child
from compare import Json, Verdict
from report import Report, say
from tree import Tree

QUERIES = "uniqueid bus productname use power maxpower temp energycounter".split()
# Our key and its divisor, the starts of rocm-smi's keys in order of choice and their divisor, the
# unit and the tolerance.
FIGURES = {
    "total memory": (
        "memory_total_bytes",
        compare.MIB,
        ["VRAM Total Memory"],
        compare.MIB,
        "MiB",
        1,
    ),
    "used memory": ("memory_used_bytes", compare.MIB, ["VRAM Total Used"], compare.MIB, "MiB", 2),
    "utilisation": ("utilization_percent", 1, ["GPU use"], 1, "%", compare.UTILIZATION_POINTS),
    "power": ("power_milliwatts", 1000, ["Average Graphics", "Current Socket"], 1, "W", 20),
    "power limit": ("power_limit_milliwatts", 1000, ["Max Graphics"], 1, "W", 1),
    "temperature": (
        "temperature_celsius",
        1,
        ["Temperature (Sensor edge)", "Temperature (Sensor junction)"],
        1,
        "C",
        compare.TEMPERATURE_DEGREES,
    ),
    # The raw counter, since rocm-smi rounds its unit and is 0.27% off in joules.
    "energy": ("energy_millijoules", 1000, ["Energy counter"], 1 << 16, "J", 1),
}


def check(tree: Tree, report: Report) -> None:
    before, sample, after = _cards(), tree.sample(), _cards()
    memory = _process_memory()
    report.attach("amd", {"sample": sample, "rocm_smi": [before, after], "processes": memory})
    gpus = [gpu for gpu in sample["gpus"] if gpu["vendor"] == "amd"]
    say(f"Comparing {len(gpus)} of AMD's GPUs with rocm-smi. That shows most while a job runs.")
    report.add(compare.health(sample))
    addresses = sorted({_address(gpu["pci_address"]) for gpu in gpus})
    report.add(_equal("amd: GPUs", addresses, sorted(before)))
    for gpu in gpus:
        address = _address(gpu["pci_address"])
        # A later partition has the address of the first, and none of the board's figures.
        if address in before and address in after and gpu["uuid"].count("-") == 1:
            report.add(*_device(gpu, before[address], after[address]))
    ours: Dict[int, int] = {}
    for process in (process for gpu in gpus for process in gpu["processes"] or []):
        ours[process["pid"]] = ours.get(process["pid"], 0) + (process["memory_bytes"] or 0)
    report.add(_equal("amd: process memory", _mib(ours), _mib(memory)))


def _device(gpu: Json, before: Json, after: Json) -> Iterator[Verdict]:
    prefix = f"GPU {gpu['index']}"
    if gpu["uuid"].startswith("GPU-"):
        unique_id = before.get("Unique ID", "")[2:].zfill(16)
        yield _equal(f"{prefix}: UUID", gpu["uuid"], f"GPU-{unique_id}")
    if gpu["name"]:
        yield _equal(f"{prefix}: name", gpu["name"], before.get("Card Series"))
    for name, (key, divisor, starts, their_divisor, unit, slack) in FIGURES.items():
        readings = [_number(card, starts, their_divisor) for card in (before, after)]
        if gpu[key] is not None:
            yield compare.near(f"{prefix}: {name}", gpu[key] / divisor, readings, unit, slack)
        # A Radeon's counter is not trusted, and a board's second die says 0.
        elif any(readings) and not (name == "energy" and "Instinct" not in (gpu["name"] or "")):
            yield compare.near(f"{prefix}: {name}", None, readings, unit, slack)


def _cards() -> Dict[str, Json]:
    """By PCI address."""
    flags = [f"--show{query}" for query in QUERIES]
    cards = _rocm_smi(*flags, "--showmeminfo", "vram")
    return {card["PCI Bus"].upper(): card for card in cards.values() if "PCI Bus" in card}


def _process_memory() -> Dict[int, int]:
    """Each line has a name, a count of GPUs, the memory, and two more figures."""
    lines = _rocm_smi("--showpids").get("system", {})
    pids = {int(key[3:]): line for key, line in lines.items() if key[3:].isdigit()}
    return {pid: int(line.split(", ")[-3]) for pid, line in pids.items()}


def _rocm_smi(*flags: str) -> Json:
    with Child("rocm-smi", ["rocm-smi", *flags, "--json"]) as child:
        # With no process, it prints nothing.
        return dict(json.loads(child.text().strip() or "{}"))


def _number(card: Json, starts: List[str], divisor: int) -> Optional[float]:
    for start in starts:
        for key, text in card.items():
            if key.startswith(start) and text.replace(".", "", 1).isdigit():
                return float(text) / divisor
    return None


def _address(ours: str) -> str:
    return ours[4:]


def _mib(memory: Dict[int, int]) -> Dict[int, int]:
    return {pid: size // compare.MIB for pid, size in sorted(memory.items()) if size}


def _equal(name: str, ours: Any, theirs: Any) -> Verdict:
    return Verdict(name, ours == theirs, str(ours), str(theirs))
