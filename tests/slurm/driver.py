"""A node's simulated driver: its GPUs, what runs on them, and what is wrong."""

import shutil
from pathlib import Path

from check import CGROUP

LIBRARY = Path("/usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1")
LISTS = "*RunningProcesses*"
# Bytes and percent of a task's first and second worker, each on the GPU of its number.
WORKERS = [(1 << 30, 30), (2 << 30, 15)]
# Another user's process, first on each GPU.
STRANGER = (4000000, 7 << 30, 9)


class Driver:
    def __init__(self, folder):
        self.scenario = folder / "driver.toml"
        self.journal = folder / "journal"
        self.settings = ""
        self.kinds = ["compute"]
        self.mig = False
        self.gpus = 2
        self.workers = []
        # By pid, for a worker that does not have the figures of its GPU.
        self.figures = {}
        self.faults = ""
        self.strangers = [STRANGER]
        # Whether the minor numbers run against NVML's order.
        self.reversed = False
        # The indexes of GPUs that have left the bus.
        self.missing = []
        # Whether every worker is listed on the last GPU, with the figures of its own.
        self.uses_last_gpu = False

    def install(self):
        shutil.copy("/opt/stage/simulator.so", LIBRARY)
        LIBRARY.with_suffix("").symlink_to(LIBRARY.name)
        for name in LIBRARY, LIBRARY.with_suffix(""):
            Path(f"{name}.toml").symlink_to(self.scenario)
        self.journal.touch()
        self.journal.chmod(0o666)
        self.change()

    def drop_symbols(self, *names):
        """Misspelt in the dynamic string table, which comes first, a symbol is truly absent."""
        image = LIBRARY.read_bytes()
        for name in names:
            image = image.replace(f"\0{name}\0".encode(), f"\0x{name[1:]}\0".encode(), 1)
        LIBRARY.write_bytes(image)

    def use_mig(self):
        """Makes it one GPU in two slices, with the files through which Slurm finds them."""
        names = [f"gpu0/gi{gi}/{ci}access" for gi in (1, 2) for ci in ("", "ci0/")]
        table = Path("/proc/driver/nvidia-caps/mig-minors")
        table.parent.mkdir()
        table.write_text("".join(f"{name} {minor}\n" for minor, name in enumerate(names, 1)))
        for minor in range(1, len(names) + 1):
            Path(f"/dev/nvidia-caps/nvidia-cap{minor}").symlink_to("/dev/nvidia1")
        self.change(mig=True)

    def fail(self, call, action):
        self.change(faults=f'[[fault]]\ncall = "{call}"\naction = {action}\n')

    def change(self, **changes):
        vars(self).update(changes)
        # As the real driver does, it hides the GPUs that a cgroup denies.
        text = "device_files = true\n" * bool(CGROUP)
        text += f'journal = "{self.journal}"\n{self.settings}\n' + "[[gpu]]\n" * self.mig
        for index in range(self.gpus):
            if index in self.missing:
                continue
            text += f"[[gpu.slice]]\nindex = {index}\n" if self.mig else "[[gpu]]\n"
            text += f"minor = {self.gpus - 1 - index}\n" * self.reversed
            text += f'uuid = "GPU-{index:08}-0000-0000-0000-000000000000"\n' * bool(self.missing)
            ours = [
                (pid, *self.figures.get(pid, WORKERS[gpu % 2]))
                for gpu, pid in self.workers
                if gpu is not None and index == (self.gpus - 1 if self.uses_last_gpu else gpu)
            ]
            for pid, memory, percent in [*self.strangers, *ours]:
                text += f"[[gpu.process]]\npid = {pid}\nkinds = {self.kinds}\n"
                text += f"memory_bytes = {memory}\nsm_percent = {percent}\n"
                text += f"slice = {index}\n" * self.mig
        self.write(text + self.faults)

    def write(self, scenario):
        draft = self.scenario.with_suffix(".draft")
        draft.write_text(scenario)
        draft.rename(self.scenario)

    def calls(self, part):
        """The pid and GPU of each call so far whose name contains `part`."""
        lines = (line.split() for line in self.journal.read_text().split("\n")[:-1])
        return [(int(pid), gpu) for pid, name, gpu in lines if part in name]
