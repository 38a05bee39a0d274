"""read.py MONITOR  For each line of input, prints as JSON what that monitor shows. None uses the network."""

import json
import os
import sys
import time


def wandb():
    import wandb

    settings = wandb.Settings(x_stats_sampling_interval=0.3, x_stats_buffer_size=100, silent=True)
    run = wandb.init(mode="offline", settings=settings)

    def read():
        def latest():
            return {key: values[-1] for key, values in run._system_metrics.items() if key.startswith("gpu.")}

        # The first sample after this moment may have begun before it.
        for _ in range(2):
            before, deadline = latest(), time.monotonic() + 20
            while latest() == before and time.monotonic() < deadline:
                time.sleep(0.1)
        newest = max((when for when, _ in latest().values()), default=None)
        return {key: value for key, (when, value) in latest().items() if when == newest}

    return read


def zeus():
    from zeus.device import get_gpus
    from zeus.monitor import ZeusMonitor

    monitor, gpus = ZeusMonitor(cpu_indices=[], sync_execution_with=None), get_gpus()

    def read():
        monitor.begin_window("epoch", sync_execution=False, restart=True)
        time.sleep(1.5)
        window = monitor.end_window("epoch", sync_execution=False)
        return {
            "mean_watts": window.gpu_energy[0] / window.time,
            "name": gpus.get_name(0),
            "power": [gpus.get_instant_power_usage(0), gpus.get_average_power_usage(0)],
            "limits": gpus.get_power_management_limit_constraints(0),
            "temperature": gpus.get_gpu_temperature(0),
        }

    return read


def codecarbon():
    from codecarbon import OfflineEmissionsTracker
    from codecarbon.core.gpu import AllGPUDevices

    options = {"save_to_file": False, "log_level": "error", "force_cpu_power": 1}
    tracker, gpus = OfflineEmissionsTracker(country_iso_code="FRA", **options), AllGPUDevices()

    def read():
        name = str(time.time())
        tracker.start_task(name)
        time.sleep(1.5)
        task = tracker.stop_task(name)
        details = gpus.get_gpu_details()
        for gpu in details:
            del gpu["total_energy_consumption"]
        watts = task.gpu_energy * 3.6e6 / task.duration
        return {"mean_watts": watts / len(details), "model": task.gpu_model, "gpus": details}

    return read


def nvitop():
    import nvitop

    def of(device):
        shown = {key: str(value) for key, value in vars(device.as_snapshot()).items() if key not in ("real", "timestamp")}
        processes = device.processes().values() if device.is_leaf_device() else []
        shown["processes"] = [(it.pid, it.type, it.gpu_memory(), it.gpu_sm_utilization()) for it in processes]
        shown["by_name"] = str(nvitop.Device(uuid=device.uuid()))
        return shown

    def read():
        gpus = nvitop.Device.all()
        devices = gpus + [part for gpu in gpus for part in gpu.mig_devices()]
        by_bus = str(nvitop.Device(bus_id=gpus[-1].bus_id()))
        return {"devices": [of(it) for it in devices], "by_bus": by_bus}

    return read


def gpustat():
    import gpustat

    return lambda: {"gpus": gpustat.new_query().jsonify()["gpus"]}


if __name__ == "__main__":
    answers, sys.stdout = os.fdopen(os.dup(1), "w"), sys.stderr
    os.dup2(2, 1)
    read = globals()[sys.argv[1]]()
    for _ in sys.stdin:
        try:
            shown = read()
        except Exception as error:
            shown = {"error": repr(error)}
        print(json.dumps(shown, default=str), file=answers, flush=True)
