"""A node with two simulated GPUs, of which the first is somebody else's.

The stand-ins for libcuda and nvidia-smi talk to it over a socket, and it keeps the simulated
driver's scenario in step with them.
"""

import select
import socketserver
import threading
import time
from dataclasses import dataclass
from pathlib import Path

MIB = 1 << 20
UUIDS = [f"GPU-0000000{index}-0000-0000-0000-000000000000" for index in range(2)]
DRIVER = "535.54.03"
CONTEXT_MIB, TOTAL_MIB, WATTS = 300, 81920, 200
ACTIVITY = 48
IDLE_AFTER_SECONDS = 0.5


@dataclass
class Quirks:
    """What is wrong with a node."""

    # Each figure of nvidia-smi's is off by somewhat more than its tolerance.
    smi_disagrees: bool = False
    # An allocation takes less than was asked for, so NVML agrees with itself but not with us.
    allocates_less: bool = False
    # From the time that pmon runs, the driver crashes in every new sampler.
    never_restarts: bool = False
    power_query_fails: bool = False
    has_mig: bool = False
    refuses_contexts: bool = False


@dataclass
class Process:
    uuid: str
    mebibytes: int = CONTEXT_MIB
    works: bool = False


class Node(socketserver.ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 32

    def __init__(self, socket: Path, scenario: Path, quirks: Quirks) -> None:
        super().__init__(str(socket), Visitor)
        self.quirks, self.lock = quirks, threading.Lock()
        self.processes = {1: Process(UUIDS[0])}
        self._scenario, self._published, self._pmon_ran = scenario, "", False
        self.publish()

    def publish(self) -> None:
        lines = [f'driver = "{DRIVER}"', "records = { v3 = 32 }"]
        for uuid in UUIDS:
            lines += ["[[gpu]]", f'uuid = "{uuid}"', f"power_milliwatts = {WATTS * 1000}"]
            lines += ["gpm = true", f"sm_active_percent = {ACTIVITY}"]
            for pid, (held, sm) in self._figures(uuid).items():
                lines += ["[[gpu.process]]", f"pid = {pid}"]
                lines += [f"memory_bytes = {held * MIB}", f"sm_percent = {sm}"]
        if self.quirks.never_restarts and self._pmon_ran:
            lines += ["[[fault]]", 'call = "nvmlInit*"', 'action = "segfault"']
        if self.quirks.power_query_fails:
            lines += ["[[fault]]", 'call = "nvmlDeviceGetPowerUsage"', "action = { return = 999 }"]
        text, draft = "\n".join(lines), self._scenario.with_suffix(".new")
        if text != self._published:
            self._published = text
            draft.write_text(text)
            draft.replace(self._scenario)

    def query(self, arguments: list[str]) -> str:
        """What `nvidia-smi --query-…` prints."""
        subject, fields = arguments[0].split("=")
        wanted = arguments[arguments.index("-i") + 1] if "-i" in arguments else None
        uuids = [uuid for index, uuid in enumerate(UUIDS) if wanted in (None, uuid, str(index))]
        if subject == "--query-gpu":
            rows = [self._gpu(uuid) for uuid in uuids]
        else:
            figures = [item for uuid in uuids for item in self._smi_figures(uuid).items()]
            rows = [{"pid": pid, "used_memory": held} for pid, (held, _) in figures]
        return "".join(", ".join(str(row[key]) for key in fields.split(",")) + "\n" for row in rows)

    def pmon(self, uuid: str) -> str:
        """One second of `nvidia-smi pmon`."""
        self._pmon_ran = True
        self.publish()
        rows = self._smi_figures(uuid).items()
        return "".join(f"  1 {pid:8}  C {sm or '-':>4}  0  -  -  python\n" for pid, (_, sm) in rows)

    def _gpu(self, uuid: str) -> dict[str, object]:
        figures, off = self._smi_figures(uuid).values(), self.quirks.smi_disagrees
        return {
            "uuid": uuid,
            "name": "Simulated H100",
            "pci.bus_id": f"00000000:{UUIDS.index(uuid) + 1 + off:02X}:00.0",
            "driver_version": DRIVER,
            "mig.mode.current": "Enabled" if self.quirks.has_mig else "[N/A]",
            "memory.total": TOTAL_MIB + 2 * off,
            "memory.used": sum(held for held, _ in figures),
            "utilization.gpu": sum(sm for _, sm in figures),
            "power.draw": WATTS * (1.25 if off else 1),
            "enforced.power.limit": 700 - 50 * off,
            "temperature.gpu": 45 + 9 * off,
            "clocks.sm": 1980 - 400 * off,
            "clocks.mem": 2619 - 400 * off,
            "gpu_recovery_action": "None",
            "utilization.memory": 30 * off,
            "ecc.errors.corrected.volatile.total": int(off),
            "ecc.errors.uncorrected.volatile.total": int(off),
            "clocks_throttle_reasons.active": f"0x{1 + 0x20 * off:016X}",
        }

    def _figures(self, uuid: str) -> dict[int, tuple[int, int]]:
        """Each process's MiB and SM percent. Those that work take turns."""
        here = {pid: process for pid, process in self.processes.items() if process.uuid == uuid}
        share = 100 // max(1, sum(process.works for process in here.values()))
        return {pid: (process.mebibytes, share * process.works) for pid, process in here.items()}

    def _smi_figures(self, uuid: str) -> dict[int, tuple[int, int]]:
        figures = self._figures(uuid)
        if self.quirks.smi_disagrees:
            return {pid: (held + 2, sm // 4) for pid, (held, sm) in figures.items()}
        return figures


class Visitor(socketserver.StreamRequestHandler):
    server: Node
    rbufsize = 0

    def handle(self) -> None:
        kind, *arguments = self.rfile.readline().decode().split()
        if kind == "cuda":
            self._serve_cuda(int(arguments[0]), Process(arguments[1]))
        elif arguments[0] == "pmon":
            self._serve_pmon(dict(zip(arguments[1::2], arguments[2::2])))
        elif arguments[0] == "dmon":
            activity = ACTIVITY + 20 * self.server.quirks.smi_disagrees
            rows = f"    1    99    0  {activity}\n" * int(arguments[-1])
            self.wfile.write(f"# gpu sm mem smutil\n# Idx % % GPM:%\n{rows}".encode())
        else:
            with self.server.lock:
                self.wfile.write(self.server.query(arguments).encode())

    def _serve_pmon(self, options: dict[str, str]) -> None:
        self.wfile.write(b"# gpu pid type sm mem enc dec command\n# Idx # C/G % % % % name\n")
        for second in range(int(options["-c"])):
            time.sleep(min(second, 1))
            with self.server.lock:
                self.wfile.write(self.server.pmon(options["-i"]).encode())

    def _serve_cuda(self, pid: int, process: Process) -> None:
        node = self.server
        while not node.quirks.refuses_contexts:
            if not select.select([self.rfile], [], [], IDLE_AFTER_SECONDS)[0]:
                with node.lock:
                    process.works = False
                    node.publish()
            request = self.rfile.readline().split()
            if not request:
                break
            with node.lock:
                node.processes[pid] = process
                if request[0] == b"hold":
                    process.mebibytes += int(request[1]) // MIB - 3 * node.quirks.allocates_less
                elif request[0] == b"launch":
                    process.works = int(request[1]) > 0
                node.publish()
            self.wfile.write(b".")
        with node.lock:
            node.processes.pop(pid, None)
            node.publish()
