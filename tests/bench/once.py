"""The queries of `gpu-sampler --once --json`, as a script on nvidia-ml-py would make them."""

import json
import time

import pynvml as nv

nv.nvmlInit()
gpus = []
for index in range(nv.nvmlDeviceGetCount()):
    gpu = nv.nvmlDeviceGetHandleByIndex(index)
    memory = nv.nvmlDeviceGetMemoryInfo(gpu, nv.nvmlMemory_v2)
    listed = (
        nv.nvmlDeviceGetComputeRunningProcesses(gpu)
        + nv.nvmlDeviceGetGraphicsRunningProcesses(gpu)
        + nv.nvmlDeviceGetMPSComputeRunningProcesses(gpu)
    )
    rows = nv.nvmlDeviceGetProcessUtilization(gpu, int((time.time() - 1) * 1e6))
    use = {row.pid: row.smUtil for row in rows}
    gpus.append(
        {
            "uuid": nv.nvmlDeviceGetUUID(gpu),
            "name": nv.nvmlDeviceGetName(gpu),
            "minor": nv.nvmlDeviceGetMinorNumber(gpu),
            "pci_address": str(nv.nvmlDeviceGetPciInfo(gpu).busId),
            "mig": nv.nvmlDeviceGetMigMode(gpu),
            "memory": [memory.total, memory.used],
            "utilization": nv.nvmlDeviceGetUtilizationRates(gpu).gpu,
            "power": nv.nvmlDeviceGetPowerUsage(gpu),
            "energy": nv.nvmlDeviceGetTotalEnergyConsumption(gpu),
            "processes": [[p.pid, p.usedGpuMemory, use.get(p.pid, 0)] for p in listed],
        }
    )
print(json.dumps({"driver": nv.nvmlSystemGetDriverVersion(), "gpus": gpus}))
nv.nvmlShutdown()
