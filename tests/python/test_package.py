"""The installed package, on a simulated driver that is loaded as the real one would be."""

import json
import logging
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from pathlib import Path

import gpu_sampler
import pytest
from conftest import WATTS, measure, until

HANG = '[[fault]]\ncall = "*RunningProcesses*"\naction = "hang"\n'


def script(text):
    return subprocess.Popen(
        [sys.executable, "-c", text], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def test_the_program_is_installed_beside_python():
    program = Path(sys.executable).with_name("gpu-sampler")
    assert "simulated" in subprocess.check_output([program, "--once", "--simulate"], text=True)
    assert Path(sys.prefix) in Path(gpu_sampler.__file__).parents


def test_track_gives_known_totals_through_a_crash(node, caplog):
    with caplog.at_level(logging.INFO), gpu_sampler.track() as job:
        measure(job, 1)
        crash = '[[fault]]\ncall = "*PowerUsage"\naction = "segfault"\ntimes = 1\n'
        calls = node.journal.read_text().count("PowerUsage")
        node.show(9000, f"{crash}after = {calls + 3}")
        # While the block runs, and without any call of ours.
        until(lambda: "SIGSEGV" in caplog.text)
        measure(job, 2)
        assert "libnvidia" not in Path("/proc/self/maps").read_text()
    totals = job.totals()
    assert (totals.memory_peak_bytes, totals.sm_mean_percent) == (9000, 60)
    assert totals.energy_joules == pytest.approx(WATTS * totals.elapsed_seconds, abs=WATTS)
    assert "crash" in [problem.kind for problem in totals.problems]
    assert (totals.source, totals.sampler.starts) == ("simulated", 2)
    assert totals.coverage < 1 and job.totals().elapsed_seconds == totals.elapsed_seconds
    assert ("gpu_sampler", logging.WARNING) in [entry[:2] for entry in caplog.record_tuples]


@pytest.mark.parametrize("scenario", ["segfault", "hang", "crash-in-init", "no-driver", "no-gpus"])
def test_no_fault_is_an_exception(node, scenario):
    with gpu_sampler.track(simulate=scenario, timeout=1) as job:
        sample = gpu_sampler.sample(simulate=scenario, timeout=1)
    assert not sample.gpus and (sample.problems or scenario == "no-gpus")
    assert not job.totals().memory_peak_bytes


def test_the_users_own_exception_passes_and_the_job_is_finished(node):
    with pytest.raises(ZeroDivisionError), gpu_sampler.track() as job:
        measure(job, 0.5)
        raise ZeroDivisionError
    assert job.totals() == job.totals() and job.totals().memory_peak_bytes == 4096


def test_a_sample_has_the_other_gpus_beside_one_that_crashes(node):
    assert [gpu.status for gpu in gpu_sampler.sample(simulate="bad-gpu").gpus].count("ok") == 2


def test_every_key_of_the_json_is_an_annotated_attribute(node):
    with gpu_sampler.track() as job:
        measure(job, 0.2)
    sample, totals = gpu_sampler.sample(simulate="mig"), job.totals()
    gpu, problem = sample.gpus[0], gpu_sampler.sample(simulate="no-driver").problems[0]
    for record in (
        sample,
        sample.driver,
        sample.sampler,
        gpu,
        gpu.mig[0],
        gpu.processes[0],
        problem,
        totals,
        totals.gpus[0],
    ):
        annotated = {
            key for cls in type(record).__mro__ for key in getattr(cls, "__annotations__", {})
        }
        assert {key for key in annotated if key[0] != "_"} == set(record.to_dict())
        assert pickle.loads(pickle.dumps(record)) == record and repr(record)
    assert gpu.utilization_percent is None and json.dumps(totals.to_dict())


def test_bad_input_names_its_cause(node):
    for options, words in (
        ({"intervall": 1}, "no such name"),
        ({"interval": 0.01}, "100ms"),
        ({"fallback": "procfs"}, "--fallback"),
    ):
        with pytest.raises(ValueError, match=words):
            gpu_sampler.sample(**options)
    with gpu_sampler.Monitor() as monitor:
        with pytest.raises(ProcessLookupError):
            monitor.attach_tree(1 << 23)
        with pytest.raises(FileNotFoundError, match="cgroup"):
            monitor.attach_cgroup(node.journal.parent)
        with pytest.raises(ValueError, match="damaged"):
            monitor.resume(b"junk")
    with pytest.raises(ValueError, match="closed"):
        monitor.wait()


def test_a_job_resumes_in_another_monitor(node):
    node.show(9000)
    with gpu_sampler.track() as job:
        measure(job, 0.5)
        checkpoint = job.checkpoint()
    node.show(1000)
    with gpu_sampler.Monitor() as monitor:
        job = monitor.resume(checkpoint)
        measure(job, 0.5)
        assert job.finish().memory_peak_bytes == 9000


def test_a_wait_lets_other_threads_run(node):
    node.show(more=HANG)
    with gpu_sampler.Monitor(timeout=600) as monitor:
        native, turns = monitor._native, []
        waiter = threading.Thread(target=lambda: turns.append(native.wait(0, 600_000)))
        waiter.start()
        node.await_call("RunningProcesses")
        assert not turns and monitor.latest() is None
        with pytest.raises(TimeoutError):
            monitor.wait(0.1)
        worker = int(node.journal.read_text().split()[0])
        node.show()
        os.kill(worker, signal.SIGKILL)
        waiter.join()


def test_ctrl_c_interrupts_a_wait_for_a_hung_driver(node):
    node.show(more=HANG)
    # A shell's background job starts with the signal ignored.
    child = script(
        "import gpu_sampler, signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "gpu_sampler.sample(timeout=600)"
    )
    node.await_call("RunningProcesses")
    child.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in child.communicate(timeout=60)[1]


def test_the_interpreter_exits_without_waiting_for_a_hung_driver(node):
    node.show(more=HANG)
    child = script(
        "import gpu_sampler, time; monitor = gpu_sampler.Monitor(timeout=600)\n"
        f"while 'RunningProcesses' not in open('{node.journal}').read(): time.sleep(0.02)"
    )
    assert (child.communicate(timeout=60), child.returncode) == (("", ""), 0)


def test_a_daemon_thread_that_waits_does_not_spoil_the_exit(node):
    child = script(
        "import gpu_sampler, threading, time\n"
        "class Slow:\n"
        "    def __del__(self, sleep=time.sleep): sleep(0.5)\n"
        "slow, monitor = Slow(), gpu_sampler.Monitor(interval=600)\n"
        "monitor.wait()\n"
        "threading.Thread(target=monitor.wait, daemon=True).start()"
    )
    assert (child.communicate(timeout=60), child.returncode) == (("", ""), 0)


def test_a_fault_prints_nothing_unasked(node):
    child = script("import gpu_sampler; gpu_sampler.sample(simulate='segfault')")
    assert (child.communicate(timeout=60), child.returncode) == (("", ""), 0)


def test_a_wait_ends_when_no_sample_can_come_and_goes_on_after_rearming(node):
    with gpu_sampler.Monitor(disable=True) as monitor:
        assert [monitor.wait(60).sampler.state for _ in range(3)] == ["off"] * 3
    node.show(more='[[fault]]\ncall = "nvmlInit*"\naction = "segfault"\n')
    with gpu_sampler.Monitor() as monitor:
        until(lambda: monitor.wait().sampler.state == "disabled")
        node.show(more='[[fault]]\ncall = "nvmlInit*"\naction = { delay-ms = 300 }\n')
        monitor.rearm()
        assert monitor.wait().gpus


def own_peak(node):
    node.show(777, pid=os.getpid())
    with gpu_sampler.track() as job:
        measure(job, 0.3)
    return job.totals()


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_child_has_its_own_tracking_and_counts_for_its_parent(node, method):
    node.show(1)
    with gpu_sampler.track() as job, multiprocessing.get_context(method).Pool(1) as pool:
        assert pool.apply(own_peak, [node]).memory_peak_bytes == 777
        until(lambda: job.totals().memory_peak_bytes == 777)
    assert job.totals().sampler.starts == 1


def test_a_forked_child_that_leaves_the_block_does_not_end_the_parents_job(node):
    child = script(
        "import gpu_sampler, os\n"
        "with gpu_sampler.track() as job:\n"
        "    job._monitor.wait()\n"
        "    if pid := os.fork():\n"
        "        print(os.waitpid(pid, 0)[1])\n"
        "        print([job._monitor.wait(30).sampler.starts for _ in range(3)])\n"
    )
    assert child.communicate(timeout=60)[0] == "0\n[1, 1, 1]\n"


def test_a_notebook_gets_a_table_in_which_names_stay_text(node):
    node.show(3 << 30, more="")
    Path(f"{node.library}.toml").write_text(
        Path(f"{node.library}.toml").read_text().replace("[[gpu]]", '[[gpu]]\nname = "<b>"')
    )
    with gpu_sampler.track() as job:
        measure(job, 0.5)
    page = job._repr_html_()
    assert all(part in page for part in ("&lt;b&gt;", "3.00 GiB", "60%", "▅▅", "simulated"))
