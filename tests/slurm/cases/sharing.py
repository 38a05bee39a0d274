"""All steps of a node share one agent, and what it has learnt."""

import time

from check import SLOWNESS, case, until
from crowd import Crowd, status
from driver import LISTS
from job import Job


@case(stock=None, gpus=4)
def one_gpu_hangs(node):
    """A new step is measured sooner than it could find the bad GPU by itself."""
    node.start()
    node.driver.fail(LISTS, '"hang"\ngpu = 0')
    first = Crowd(node, 1, on=[1])
    first.await_memory()
    first.finish()
    for _ in range(3):
        crowd = Crowd(node, 3, on=[1, 2, 3])
        crowd.await_memory(8 * SLOWNESS)
        crowd.finish()


@case(stock="slurmstepd dies")
def brief_crash(node):
    node.start()
    job = Job([node], "srun")
    job.await_usage()
    node.driver.fail("nvml*", '"segfault"')

    def has_given_up():
        return job.usage() and any(row["state"] == "disabled" for row in status()["clients"])

    until(has_given_up, "the strikes are never spent")
    node.driver.change(faults="")
    repaired = time.time()
    until(lambda: job.usage() and not has_given_up(), "sampling does not resume", 20 * SLOWNESS)
    until(lambda: node.driver.journal.stat().st_mtime > repaired, "the driver is not asked")
    job.await_usage()
    job.finish()
    node.require_clean()
