"""Each monitor shows the same through the proxy as directly, also through a crash of the driver."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

BUILT = Path(os.environ["BUILT"])
PROXY, SIMULATOR = BUILT / "deps/libgpu_sampler_proxy.so", BUILT / "libgpu_sampler_simulator.so"
MONITORS = ["wandb", "zeus", "codecarbon", "nvitop", "gpustat"]
WATTS = 250
GPU = f"""[[gpu]]
power_milliwatts = {WATTS}000
ecc_corrected_errors = 4
process = [{{ pid = 4000000, memory_bytes = {3 << 30}, sm_percent = 60 }}]
"""
SLICED = f"""[[gpu]]
power_milliwatts = {WATTS}000
slice = [{{ index = 0 }}, {{ index = 2 }}]
process = [{{ pid = 4000001, memory_bytes = {1 << 30}, slice = 2 }}]
"""
CRASH = '[[fault]]\ncall = "nvmlDeviceGetTemperature*"\naction = "segfault"\nafter = 1\ntimes = 1\n'
# A GPU under Linux has no driver model, and this one neither GPM nor confidential computing.
NOT_OF_THIS_GPU = ("DriverModel", "ConfCompute", "RunningProcessDetailList")


def exports(library):
    return set(subprocess.check_output(["nm", "-D", "--defined-only", "-j", library], text=True).split())


class Node:
    """Its library notes each call of a function that the simulated driver lacks, since both sides would lack it."""

    def __init__(self, folder):
        self.folder, self.library = folder, folder / "driver/libnvidia-ml.so.1"
        self.journal, self.lacked = folder / "journal", folder / "lacked"
        for name in "driver", "proxy", "run":
            (folder / name).mkdir()
        shutil.copy(SIMULATOR, f"{self.library}.simulated")
        shutil.copy(PROXY, folder / "proxy/libnvidia-ml.so.1")
        note = f'FILE *f = fopen("{self.lacked}", "a"); fprintf(f, "%s\\n", __func__); fclose(f); return 3;'
        source = "".join(f"int {name}() {{ {note} }}\n" for name in exports(PROXY) - exports(SIMULATOR))
        compile = ["cc", "-shared", "-fPIC", "-include", "stdio.h", "-o", self.library, "-Wl,--no-as-needed"]
        subprocess.run([*compile, f"{self.library}.simulated", "-xc", "-"], input=source, text=True, check=True)
        # codecarbon looks for GPUs only where this command succeeds.
        (folder / "run/nvidia-smi").symlink_to(shutil.which("true"))
        self.journal.touch()
        self.lacked.touch()

    def show(self, scenario):
        Path(f"{self.library}.simulated.toml").write_text(f'journal = "{self.journal}"\n{scenario}')

    @contextmanager
    def monitor(self, name, through):
        variables = {
            "LD_LIBRARY_PATH": self.folder / through,
            "GPU_SAMPLER_LIBRARY": self.library,
            "GPU_SAMPLER_BINARY": BUILT / "gpu-sampler",
            "GPU_SAMPLER_RUN_DIR": self.folder / "run",
            "PATH": f"{self.folder}/run:{os.environ['PATH']}",
            "HOME": self.folder,
            "WANDB_ERROR_REPORTING": "false",
        }
        command = [sys.executable, Path(__file__).with_name("read.py"), name]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=self.folder, env=os.environ | variables, **pipes) as reader:

            def read():
                print(file=reader.stdin, flush=True)
                shown = json.loads(reader.stdout.readline() or '{"error": "it has died"}')
                if "mean_watts" in shown:
                    assert shown.pop("mean_watts") == pytest.approx(WATTS, rel=0.2)
                # A counter rises between the two readings.
                return {key: value > 0 if "energyJoules" in key else value for key, value in shown.items()}

            yield read


@pytest.mark.parametrize("name", MONITORS)
def test_it_shows_the_same_and_lives_through_a_crash(name, tmp_path):
    node, scenario = Node(tmp_path), GPU + (SLICED if name == "nvitop" else GPU)
    node.show(scenario)
    with node.monitor(name, "driver") as read:
        direct = read()
    assert len(direct) > 0 and "error" not in direct and "45" in str(direct), direct
    lacked = {call for call in node.lacked.read_text().split() if not any(it in call for it in NOT_OF_THIS_GPU)}
    assert lacked == set()

    node.journal.write_text("")
    node.show(scenario + CRASH)
    with node.monitor(name, "proxy") as read:
        for _ in range(2):
            assert read() == direct
    calls = [line.split()[:2] for line in node.journal.read_text().splitlines()]
    crashed = [call for call in calls if "GetTemperature" in call[1]][1]
    assert [call for call in calls if call[0] == crashed[0]][-1] == crashed, "there was no crash"
