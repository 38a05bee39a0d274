"""Loads one NVML library, the real one or the proxy, and makes the calls that Slurm makes.

`caller.py LIBRARY` answers each request with a line of JSON: `discover`, `poll`, `mapped` or
`timings`. It changes nothing on a GPU.
"""

import ctypes
import json
import struct
import sys
import time
from ctypes import byref, c_uint, c_ulonglong, c_void_p, create_string_buffer
from pathlib import Path
from typing import Any, Dict, List, Tuple

PR_SET_CHILD_SUBREAPER = 36
SUCCESS, NOT_FOUND, INSUFFICIENT_SIZE, FUNCTION_NOT_FOUND = 0, 6, 7, 13
PROCESS = struct.Struct("I4xQ8x")
UTILIZATION = struct.Struct("I4xQI12x")
PCI = struct.Struct("16s5I32s")
# Far more than any answer, since some drivers write larger records than they declare.
BUFFER_BYTES = 1 << 20
TEXT_BYTES = 96
MOST_CLOCKS = 1024
AFFINITY_WORDS = 16


class Nvml:
    def __init__(self, name: str) -> None:
        self._milliseconds: Dict[str, List[float]] = {}
        self._errors: List[str] = []
        self._since: Dict[int, int] = {}
        began = time.perf_counter()
        try:
            self._library = ctypes.CDLL(name)
        except OSError as error:
            sys.exit(str(error))
        self._book("dlopen", began)
        code = self._call("nvmlInit_v2")
        if code != SUCCESS:
            sys.exit(f"nvmlInit_v2 returned {code}")

    def discover(self) -> Dict[str, Any]:
        """What slurmd asks as it starts. A failed call's answer is its code."""
        answers = {"driver": self._text("nvmlSystemGetDriverVersion")}
        for index, gpu in enumerate(self._gpus()):
            answers.update({f"GPU {index} {key}": it for key, it in self._describe(gpu).items()})
        return answers

    def poll(self) -> Dict[str, Any]:
        """What slurmstepd asks at each poll: for each GPU, pairs of a pid and a figure."""
        self._errors = []
        gpus = [
            {
                "memory_bytes": self._processes(gpu, "Compute") + self._processes(gpu, "Graphics"),
                "sm_percent": self._utilization(gpu, index),
            }
            for index, gpu in enumerate(self._gpus())
        ]
        return {"gpus": gpus, "errors": self._errors}

    def mapped(self) -> List[str]:
        """The files of NVIDIA's, or in their name, that this process has mapped."""
        paths = {
            line.split(None, 5)[-1] for line in Path("/proc/self/maps").read_bytes().splitlines()
        }
        names = ("libnvidia", "libcuda", "nvidia")
        files = (Path(path.decode(errors="surrogateescape")) for path in paths)
        return sorted(str(file) for file in files if file.name.startswith(names))

    def timings(self) -> Dict[str, List[float]]:
        return self._milliseconds

    def shut_down(self) -> None:
        self._call("nvmlShutdown")

    def _gpus(self) -> List[c_void_p]:
        count = c_uint()
        self._call("nvmlDeviceGetCount_v2", byref(count))
        gpus = [c_void_p() for _ in range(count.value)]
        for index, gpu in enumerate(gpus):
            self._call("nvmlDeviceGetHandleByIndex_v2", index, byref(gpu))
        return gpus

    def _describe(self, gpu: c_void_p) -> Dict[str, Any]:
        memory_clocks = self._clocks("nvmlDeviceGetSupportedMemoryClocks", gpu)
        fastest = memory_clocks[0] if isinstance(memory_clocks, list) and memory_clocks else 0
        mig_mode = c_uint()
        return {
            "name": self._text("nvmlDeviceGetName", gpu),
            "UUID": self._text("nvmlDeviceGetUUID", gpu),
            "minor": self._bytes(4, "nvmlDeviceGetMinorNumber", gpu),
            "PCI": self._pci(gpu),
            "CPUs": self._bytes(
                8 * AFFINITY_WORDS, "nvmlDeviceGetCpuAffinity", gpu, AFFINITY_WORDS
            ),
            "MIG": [self._bytes(4, "nvmlDeviceGetMigMode", gpu, byref(mig_mode)), mig_mode.value],
            "memory clocks": memory_clocks,
            "graphics clocks": self._clocks("nvmlDeviceGetSupportedGraphicsClocks", gpu, fastest),
        }

    def _text(self, function: str, *arguments: object) -> Any:
        out = create_string_buffer(BUFFER_BYTES)
        return self._call(function, *arguments, out, TEXT_BYTES) or out.value.decode("latin-1")

    def _bytes(self, size: int, function: str, *arguments: object) -> Any:
        out = create_string_buffer(BUFFER_BYTES)
        return self._call(function, *arguments, out) or out.raw[:size].hex()

    def _pci(self, gpu: c_void_p) -> Any:
        out = create_string_buffer(BUFFER_BYTES)
        code = self._call("nvmlDeviceGetPciInfo_v3", gpu, out)
        short, *numbers, long = PCI.unpack_from(out.raw)
        return (
            code or [text.partition(b"\0")[0].decode("latin-1") for text in (short, long)] + numbers
        )

    def _clocks(self, function: str, *arguments: object) -> Any:
        count, out = c_uint(MOST_CLOCKS), (c_uint * (BUFFER_BYTES // 4))()
        return self._call(function, *arguments, byref(count), out) or out[: count.value]

    def _processes(self, gpu: c_void_p, kind: str) -> List[Tuple[int, ...]]:
        function = f"nvmlDeviceGet{kind}RunningProcesses_v3"
        count, out = c_uint(), create_string_buffer(BUFFER_BYTES)
        self._call(function, gpu, byref(count), None)
        if count.value == 0 or self._call(function, gpu, byref(count), out) != SUCCESS:
            return []
        return list(PROCESS.iter_unpack(out.raw[: count.value * PROCESS.size]))

    def _utilization(self, gpu: c_void_p, index: int) -> List[Tuple[int, int]]:
        function, since = "nvmlDeviceGetProcessUtilization", c_ulonglong(self._since.get(index, 0))
        count, out = c_uint(), create_string_buffer(BUFFER_BYTES)
        self._call(function, gpu, None, byref(count), since)
        if count.value == 0 or self._call(function, gpu, out, byref(count), since) != SUCCESS:
            return []
        rows = list(UTILIZATION.iter_unpack(out.raw[: count.value * UTILIZATION.size]))
        self._since[index] = max([since.value] + [timestamp for _, timestamp, _ in rows])
        return [(pid, sm) for pid, _, sm in rows]

    def _call(self, function: str, *arguments: object) -> int:
        if not hasattr(self._library, function):
            self._errors.append(f"{function} is missing")
            return FUNCTION_NOT_FOUND
        pointer, began = self._library[function], time.perf_counter()
        code: int = pointer(*arguments)
        self._book(function, began)
        if code not in (SUCCESS, NOT_FOUND, INSUFFICIENT_SIZE):
            self._errors.append(f"{function} returned {code}")
        return code

    def _book(self, function: str, began: float) -> None:
        milliseconds = (time.perf_counter() - began) * 1000
        self._milliseconds.setdefault(function, []).append(round(milliseconds, 3))


if __name__ == "__main__":
    # So that the proxy's agents stay our children, and the check can tell them from a job's.
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    nvml = Nvml(sys.argv[1])
    for request in sys.stdin:
        print(json.dumps(getattr(nvml, request.strip())()), flush=True)
    nvml.shut_down()
