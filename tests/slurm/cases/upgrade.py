"""For upgrade.sh, which installs an older release with this tree's product in its folder `newer`."""

import os
from pathlib import Path

from check import case, require, run, same, until
from job import Job
from node import ours

from .jobs import BOTH_MEMORY, BOTH_PERCENT, WATTS, ended, near, record, require_slurms_time, start
from .recovery import measured

PREFIX = Path("/opt/stage")
FOLDERS = "bin", "lib"


def replace_each_file(after_each):
    for new in sorted(path for name in FOLDERS for path in (PREFIX / "newer" / name).rglob("*")):
        if new.is_file() and not new.is_symlink():
            installed = PREFIX / new.relative_to(PREFIX / "newer")
            run("install", "-D", new, f"{installed}.new")
            os.rename(f"{installed}.new", installed)
            after_each()


@case(stock=None, hooks=True, on_request=True)
def upgrade(node):
    for name in FOLDERS:
        run("cp", "-a", PREFIX / name, f"/opt/writable-{name}")
        run("mount", "--bind", f"/opt/writable-{name}", PREFIX / name)
    Path("/etc/gpu-sampler.conf").write_text("GPU_SAMPLER_REPORT_DIR=/var/records\n")
    start(node)
    # The folder is not there yet, so this job's record waits.
    earlier = Job([node], "sbatch", gpus=(None, None))
    record(earlier.id)
    earlier.finish(memory=None)
    job = Job([node], "sbatch", gpus=(0, 0))
    job.await_usage(BOTH_MEMORY, BOTH_PERCENT)
    measured(job, 3)

    older = ours("agent")
    replace_each_file(lambda: job.await_usage(BOTH_MEMORY, BOTH_PERCENT))
    until(lambda: ours("agent") not in ([], older), "the older agent stays")
    measured(job, 3)
    job.await_usage(BOTH_MEMORY, BOTH_PERCENT)
    Path("/var/records").mkdir()
    job.finish(BOTH_MEMORY, BOTH_PERCENT)

    found = ended(job.id)
    require_slurms_time(job, found)
    require(found["coverage"] > 0.85, "too little is measured", found)
    near(found["energy_joules"] / WATTS, found["gpu_seconds"], 1, "the energy")
    same([gpu["held"] for gpu in found["gpus"]], [True], "the GPUs are wrong")
    require_slurms_time(earlier, ended(earlier.id))
    node.require_clean()
