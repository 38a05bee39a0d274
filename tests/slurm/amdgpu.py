"""A made-up /sys with AMD's kernel driver, which AMD's real library accepts."""

import os
import shutil
import stat
import struct
from pathlib import Path

from check import run
from driver import STRANGER, WORKERS

ROOT = Path("/run/sys")
KFD = ROOT / "devices/virtual/kfd/kfd"
WATTS, BUSY_PERCENT = 300, 64
# Name, PCI id, compute units, version of the processor, power file, and of gpu_metrics: its minor
# version, its size and where its energy is.
MODELS = {
    "mi210": ("AMD Instinct MI210", 0x740F, 100, 90010, "power1_average", (3, 120, 24)),
    "mi300": ("AMD Instinct MI300X", 0x74A1, 300, 90402, "power1_input", (5, 360, 88)),
    "radeon": ("Radeon RX 7900 XTX", 0x744C, 96, 110000, "power1_average", (3, 120, 24)),
}


def put(folder, **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, value in files.items():
        if isinstance(value, dict):
            value = "\n".join(f"{key} {number}" for key, number in value.items())
        (folder / name).write_bytes(value if isinstance(value, bytes) else f"{value}\n".encode())


def link(place, target):
    place.parent.mkdir(parents=True, exist_ok=True)
    place.symlink_to(os.path.relpath(target, place.parent))


def device(index):
    return ROOT / f"devices/pci0000:00/0000:{0x43 + index:02x}:00.0"


class Amdgpu:
    """Takes the place of a node's `Driver`."""

    def __init__(self, model, gpus=2, counts_energy=False):
        self.model, self.gpus = model, gpus
        self.workers, self.strangers = [], [STRANGER]
        self.figures = {}
        # A counter in a plain file stands still, so jobs are measured by the power draw.
        self.joules = 1000 * counts_energy

    def install(self):
        put(ROOT, **{"gpu-sampler-simulated": ""})
        put(ROOT / "module/amdgpu", initstate="live")
        put(KFD / "proc")
        link(ROOT / "class/kfd/kfd", KFD)
        processor = {"cpu_cores_count": 2, "simd_count": 0, "location_id": 0, "domain": 0}
        put(KFD / "topology/nodes/0", gpu_id=0, name="", properties=processor)
        Path("/dev/dri").mkdir(exist_ok=True)
        for index in range(self.gpus):
            self.add_node(index)
            self.add_device(index)
            file = Path(f"/dev/dri/renderD{128 + index}")
            if not file.exists():
                os.mknod(file, stat.S_IFCHR | 0o666, os.makedev(226, 128 + index))
        for real in "devices/system", "fs":
            put(ROOT / real)
            run("mount", "--rbind", f"/sys/{real}", ROOT / real)
        run("mount", "--rbind", ROOT, "/sys")
        Path("/dev/shm").chmod(0o1777)
        self.change()

    def add_node(self, index):
        _, pci_id, units, version, _, _ = MODELS[self.model]
        node = KFD / f"topology/nodes/{index + 1}"
        properties = {
            "cpu_cores_count": 0,
            "simd_count": 4 * units,
            "simd_per_cu": 4,
            "array_count": 4,
            "simd_arrays_per_engine": 1,
            "cu_per_simd_array": units // 4,
            "gfx_target_version": version,
            "vendor_id": 0x1002,
            "device_id": pci_id,
            "location_id": (0x43 + index) << 8,
            "domain": 0,
            "drm_render_minor": 128 + index,
            "hive_id": 0,
            "unique_id": 0xABCD000000000001 + index,
        }
        put(node, gpu_id=1000 + index, name="ip discovery", properties=properties)
        put(node / "mem_banks/0", properties={"heap_type": 1, "size_in_bytes": 64 << 30})
        bus = {"type": 2, "weight": 20, "min_bandwidth": 312, "max_bandwidth": 64000, "flags": 1}
        put(node / "io_links/0", properties=bus | {"node_from": index + 1, "node_to": 0})
        from_processor = KFD / f"topology/nodes/0/io_links/{index}"
        put(from_processor, properties=bus | {"node_from": 0, "node_to": index + 1})

    def add_device(self, index):
        name, pci_id, _, _, power_file, (minor, size, energy_at) = MODELS[self.model]
        folder, metrics = device(index), bytearray(size)
        struct.pack_into("<HBB", metrics, 0, size, 1, minor)
        struct.pack_into("<Q", metrics, energy_at, self.joules << 16)
        put(folder, vendor="0x1002", device=hex(pci_id), revision="0x02", numa_node=0)
        put(folder, subsystem_vendor="0x1002", subsystem_device="0x0c34", product_name=name)
        put(folder, unique_id=f"{0xABCD000000000001 + index:016x}", gpu_metrics=bytes(metrics))
        put(folder, mem_info_vram_total=64 << 30, mem_info_vram_used=(3 + index) << 30)
        put(folder, pp_dpm_sclk="0: 500Mhz \n1: 1700Mhz *", pp_dpm_mclk="0: 400Mhz \n1: 1600Mhz *")
        put(folder, power_dpm_force_performance_level="auto", vbios_version="113-D67301-063")
        put(folder, gpu_busy_percent=0)
        sensors = folder / f"hwmon/hwmon{index}"
        put(sensors, name="amdgpu", power1_label="PPT", in0_label="vddgfx", in0_input=800)
        put(sensors, temp1_label="edge", temp1_input=40_000, power1_cap=500_000_000)
        put(sensors, **{power_file: WATTS * 1_000_000})
        link(ROOT / f"class/hwmon/hwmon{index}", sensors)
        for file, minor in (f"card{index}", index), (f"renderD{128 + index}", 128 + index):
            put(folder / "drm" / file, dev=f"226:{minor}")
            link(folder / "drm" / file / "device", folder)
            link(ROOT / "class/drm" / file, folder / "drm" / file)

    def change(self, **changes):
        vars(self).update(changes)
        uses = [(0, *stranger) for stranger in self.strangers]
        uses += [(gpu, pid, *self.figures.get(pid, WORKERS[gpu % 2]))
            for gpu, pid in self.workers if gpu is not None]
        for folder in (KFD / "proc").iterdir():
            if int(folder.name) not in [pid for _, pid, _, _ in uses]:
                shutil.rmtree(folder.rename(ROOT / "gone"))
        for gpu, pid, memory, percent in uses:
            if not (KFD / f"proc/{pid}").exists():
                self.add_process(gpu, pid, memory, percent)
        for index in range(self.gpus):
            put(ROOT, draft=BUSY_PERCENT * any(gpu == index for gpu, *_ in uses))
            (ROOT / "draft").rename(device(index) / "gpu_busy_percent")

    def add_process(self, gpu, pid, memory, percent):
        folder, units = ROOT / "new", MODELS[self.model][2] * percent // 100
        put(folder, pasid=32768)
        put(folder / "queues/0", gpuid=str(1000 + gpu).encode(), type=b"0", size=b"4096")
        # The kernel lists every GPU that the process may open.
        for index in range(self.gpus):
            put(
                folder,
                **{f"vram_{1000 + index}": memory * (index == gpu), f"sdma_{1000 + index}": 0},
            )
            put(folder / f"stats_{1000 + index}", evicted_ms=0)
            if self.model != "radeon":
                put(folder / f"stats_{1000 + index}", cu_occupancy=units * (index == gpu))
        folder.rename(KFD / f"proc/{pid}")

    def levels(self):
        """Whether each GPU's clocks are `auto` or `manual`."""
        files = (device(index) / "power_dpm_force_performance_level" for index in range(self.gpus))
        return [file.read_text().strip() for file in files]
