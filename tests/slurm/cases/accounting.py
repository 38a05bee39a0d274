"""Jobs get the right figures from drivers that differ."""

import os
import signal

from check import WORKS, case, require, same, until
from job import MEMORY, Job

WIDE_RECORDS = 'driver = "535.54.03"\nrecords = { v2 = 32, v3 = 32 }'


def account(node, **figures):
    """Runs a job of each kind on a node that has started."""
    jobs = [Job([node], "sbatch"), Job([node], "srun")]
    for job in jobs:
        job.await_usage(**figures)
    if node.proxied:
        node.require_isolation()
    for job in jobs:
        job.finish(**figures)
    node.require_clean()


@case(stock=WORKS)
def healthy(node):
    node.start()
    account(node)
    same(node.log(), [], "noise in syslog")


@case(stock="slurmstepd dies|sstat is wrong")
def wide_records(node):
    node.driver.change(settings=WIDE_RECORDS)
    node.start()
    account(node)


@case(stock="slurmd exits")
def no_v3_lists(node):
    kinds = "Compute", "Graphics", "MPSCompute"
    node.driver.drop_symbols(*(f"nvmlDeviceGet{kind}RunningProcesses_v3" for kind in kinds))
    node.start()
    account(node)


@case(stock="memory is counted twice")
def process_in_two_lists(node):
    node.driver.change(kinds=["compute", "graphics"])
    node.start()
    job = Job([node], "sbatch")
    memory = until(lambda: max(job.usage()[0], 0), "sstat is wrong")
    require(memory != 2 * MEMORY, "memory is counted twice")
    job.await_usage()
    job.finish()


@case(stock=None)
def mps_clients(node):
    node.driver.change(kinds=["mps"])
    node.start()
    account(node)


@case(stock=None)
def mig_jobs(node):
    node.driver.use_mig()
    node.start()
    account(node, percent=0)


@case(stock="sacct is wrong")
def exited_between_polls(node):
    """Nothing polls while a worker holds its memory, and it has exited before the next poll."""
    node.configure(JobAcctGatherFrequency="task=3600")
    node.start()
    job = Job([node], "sbatch", "--gres=gpu:2")
    job.await_usage()
    _, worker = node.driver.workers[0]

    def show(text):
        node.driver.write(f'journal = "{node.driver.journal}"\n{text}')
        seen = len(node.driver.calls("GetCount"))
        if node.proxied:
            until(lambda: len(node.driver.calls("GetCount")) > seen + 1, "nothing is sampled")

    show(f"[[gpu]]\n[[gpu]]\nprocess = [{{ pid = {worker}, memory_bytes = {5 << 30} }}]")
    os.kill(worker, signal.SIGTERM)
    show("[[gpu]]\n[[gpu]]")
    job.usage()
    job.finish(memory=5 << 30)
