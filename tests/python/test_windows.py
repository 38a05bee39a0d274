"""Windows, metrics and series, and which GPUs `track` counts."""

import importlib.metadata
import os
import time

import gpu_sampler
import pytest
from conftest import measure, until

IDLE_WATTS, BUSY_WATTS = 50, 300
UUID = "GPU-0000000{}-0000-0000-0000-000000000000".format


def show(node, text):
    draft = node.library.with_name("draft")
    draft.write_text(f'journal = "journal"\n{text}')
    draft.rename(f"{node.library}.toml")


def counted(**options):
    with gpu_sampler.track(**options) as job:
        until(lambda: job.totals().sm_measured_seconds > 0.3 or job.totals().elapsed_seconds > 3)
    return job.totals()


def test_three_epochs_have_their_own_figures_through_a_crash_and_mlflow_logs_them(node, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("GPU_SAMPLER_INTERVAL")
    import mlflow

    # The driver's load is laid down in advance, so the epochs keep to the clock.
    loads, seconds, start = [(100, 1000), (20, 3000), (60, 2000)], 5, time.time() + 2
    spans = [(start + seconds * epoch, start + seconds * (epoch + 1)) for epoch in range(3)]
    processes = ", ".join(
        f"{{ pid = {os.getpid()}, sm_percent = {sm}, memory_bytes = {memory}, "
        f"from_ms = {begin * 1000:.0f}, until_ms = {end * 1000:.0f} }}"
        for (sm, memory), (begin, end) in zip(loads, spans)
    )
    scenario = f"[[gpu]]\npower_milliwatts = {IDLE_WATTS}000\nbusy_milliwatts = {BUSY_WATTS}000\nprocess = [{processes}]\n"
    show(node, scenario)
    with gpu_sampler.track() as job:
        time.sleep(start - time.time())
        with job.window("training"):
            for epoch, (_, end) in enumerate(spans):
                with job.window("epoch"):
                    if epoch == 1:
                        after = node.journal.read_text().count("PowerUsage") + 4
                        crash = f'call = "*PowerUsage"\naction = "segfault"\ntimes = 1\nafter = {after}'
                        show(node, f"{scenario}[[fault]]\n{crash}")
                    time.sleep(end - time.time())

    epochs = [window.totals() for window in job.windows("epoch")]
    assert [window.name for window in job.windows()] == ["training"] + ["epoch"] * 3
    for (sm, memory), totals in zip(loads, epochs):
        watts = IDLE_WATTS + BUSY_WATTS * sm / 100
        assert totals.energy_joules == pytest.approx(watts * seconds, abs=0.3 * BUSY_WATTS)
        assert totals.energy_share_joules == pytest.approx(totals.energy_joules, rel=0.01)
        assert totals.sm_mean_percent == pytest.approx(sm, abs=100 / seconds)
        assert totals.memory_mean_bytes == pytest.approx(memory, rel=0.15)
    assert ["crash" in [it.kind for it in totals.problems] for totals in epochs] == [False, True, False]
    whole = job.windows("training")[0].totals().energy_joules
    assert whole == pytest.approx(sum(totals.energy_joules for totals in epochs), rel=0.05)

    mlflow.set_tracking_uri((tmp_path / "mlruns").as_uri())
    with mlflow.start_run() as run:
        for step, totals in enumerate(epochs):
            mlflow.log_metrics(totals.metrics(), step=step)
    for key in "energy_joules", "gpu0/energy_joules":
        logged = mlflow.MlflowClient().get_metric_history(run.info.run_id, key)
        assert [it.value for it in logged] == [totals.energy_joules for totals in epochs]


def test_a_window_too_short_to_measure_has_no_energy_or_use_and_says_why(node):
    with gpu_sampler.track() as job:
        with job.window("step") as window:
            until(lambda: window.totals().memory_peak_bytes)
    totals = window.totals()
    if totals.elapsed_seconds >= 1:
        pytest.skip("the machine is too busy for a short window")
    assert "too short" in totals.problems[0].message
    figures = {key: value for key, value in totals.metrics("step/").items() if value and "gpu0" not in key}
    assert figures.keys() == {"step/simulated", "step/elapsed_seconds", "step/memory_peak_bytes"}


def test_pandas_takes_the_series(node):
    import pandas

    with gpu_sampler.track() as job:
        measure(job, 0.5)
        node.show(9000)
        until(lambda: job.totals().memory_peak_bytes == 9000)
    frame = pandas.DataFrame(job.series()).set_index("time")
    assert frame.index.is_monotonic_increasing and frame.index.tz is not None
    assert list(frame.memory_bytes.unique()) == [4096, 9000] and frame.power_milliwatts.mean() == 250_000
    assert set(frame.source) == {"simulated"}


@pytest.mark.parametrize(
    ("variable", "gpus", "wanted"),
    [
        (None, None, [0, 1, 2, 3]),
        ("3,1", None, [1, 3]),
        (UUID(2), None, [2]),
        ("", None, []),
        ("3,1", [1], [1]),
        (None, ["cuda:3", UUID(0)[:12]], [0, 3]),
    ],
)
def test_the_visible_or_chosen_gpus_count_before_they_are_opened(node, monkeypatch, variable, gpus, wanted):
    anothers = f"[[gpu]]\nprocess = [{{ pid = {os.getppid()}, memory_bytes = 1, sm_percent = 50 }}]\n"
    show(node, "[[gpu]]\n" * 2 + anothers + "[[gpu]]\n")
    if variable is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    totals = counted(gpus=gpus)
    assert [gpu.index for gpu in totals.gpus] == wanted
    assert ("only others use" in str(totals.problems)) == (len(wanted) == 4)
    assert totals.energy_joules == pytest.approx(70 * len(wanted) * totals.elapsed_seconds, abs=70 * len(wanted))


def test_a_gpu_that_is_not_chosen_is_left_out_even_if_it_is_used(node):
    node.show(more="[[gpu]]\n")
    with gpu_sampler.track(gpus=[1]) as job, gpu_sampler.Monitor() as monitor:
        measure(job, 0.3)
        resumed = monitor.resume(job.checkpoint())
        measure(resumed, 0.3)
    for totals in job.totals(), resumed.totals():
        assert ([gpu.index for gpu in totals.gpus], totals.memory_peak_bytes) == ([1], 0)


@pytest.mark.parametrize("variable", [None, "0,1"])
def test_a_visible_gpu_that_does_not_answer_leaves_the_energy_unknown_until_it_does(node, monkeypatch, variable):
    if variable:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", variable)
    node.show(more='[[gpu]]\n[[fault]]\ncall = "*HandleByIndex*"\ngpu = 1\naction = { return = 999 }')
    with gpu_sampler.track() as job:
        until(lambda: job.totals().energy_measured_joules)
        assert job.totals().energy_joules is None and "has not answered" in str(job.totals().problems)
        node.show(more="[[gpu]]")
        until(lambda: len(job.totals().gpus) == 2)


def test_a_driver_too_slow_for_a_windows_edges_gives_it_no_energy(node):
    node.show(more='[[gpu]]\n[[fault]]\ncall = "*PowerUsage"\ngpu = 1\naction = { delay-ms = 400 }')
    with gpu_sampler.track(gpus=[0]) as job:
        measure(job, 0.1)
        # It begins and ends just before a sample does.
        job._monitor.wait()
        job._monitor.wait()
        time.sleep(0.35)
        with job.window("epoch") as window:
            time.sleep(2)
    assert window.totals().energy_joules is None and "read too late" in str(window.totals().problems)


@pytest.mark.parametrize(("gpus", "why"), [([2], "fewer GPUs"), (["GPU-7"], "no UUID"), ([0], "order")])
def test_a_choice_that_names_no_gpu_for_certain_gives_no_figure(node, gpus, why):
    node.show(more='[[gpu]]\nname = "T4"' if why == "order" else "[[gpu]]")
    with gpu_sampler.track(gpus=gpus) as job:
        until(lambda: why in str(job.totals().problems))
    assert (job.totals().energy_joules, job.totals().memory_peak_bytes) == (None, None)


@pytest.mark.parametrize("gpus", [0, "0,1", [], [-1], [0.5], [""]])
def test_a_bad_choice_is_refused(gpus):
    with pytest.raises((TypeError, ValueError)), gpu_sampler.track(gpus=gpus):
        pass


def test_the_version_is_that_of_the_package():
    assert gpu_sampler.__version__ == importlib.metadata.version("gpu-sampler")


def test_where_the_drivers_pids_are_not_ours_the_devices_figures_stand_beside_unknown_ones(node):
    node.show(memory=40 << 30, pid=4_000_000)
    with gpu_sampler.track() as job:
        until(lambda: len(job.series()) > 10)
    totals = job.totals()
    assert (totals.sm_mean_percent, totals.memory_peak_bytes, totals.idle_seconds) == (None, None, None)
    assert totals.device_sm_mean_percent == 60
    assert totals.device_memory_peak_bytes >= 40 << 30
