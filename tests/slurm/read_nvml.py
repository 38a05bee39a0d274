"""Prints what nvidia-ml-py reads, for the functions that the proxy offers."""

import pynvml as nvml

QUERIES = """Name UUID Serial MinorNumber PciInfo MemoryInfo UtilizationRates PowerUsage MigMode
CurrPcieLinkGeneration CurrPcieLinkWidth SupportedMemoryClocks""".split()  # noqa: SIM905
WITH_NUMBER = """NvLinkState NvLinkVersion NvLinkRemotePciInfo NvLinkRemoteDeviceType ClockInfo
ApplicationsClock""".split()  # noqa: SIM905


def show(name, *arguments):
    try:
        answer = getattr(nvml, f"nvmlDeviceGet{name}")(*arguments)
    except nvml.NVMLError as error:
        answer = f"error {error.value}"
    if hasattr(answer, "_fields_"):
        answer = [getattr(answer, field) for field, _ in answer._fields_]
    print(name, *arguments[1:], answer)


nvml.nvmlInit()
print(nvml.nvmlSystemGetDriverVersion(), nvml.nvmlSystemGetNVMLVersion())
for index in range(nvml.nvmlDeviceGetCount()):
    gpu = nvml.nvmlDeviceGetHandleByIndex(index)
    for name in QUERIES:
        show(name, gpu)
    for name in WITH_NUMBER:
        for number in range(3):
            show(name, gpu, number)
    show("SupportedGraphicsClocks", gpu, nvml.nvmlDeviceGetSupportedMemoryClocks(gpu)[0])
    print(list(nvml.nvmlDeviceGetCpuAffinity(gpu, 2)))
    if nvml.nvmlDeviceGetMigMode(gpu)[0]:
        show("MaxMigDeviceCount", gpu)
        for slot in range(2):
            piece = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot)
            for name in "Name", "UUID", "GpuInstanceId", "ComputeInstanceId", "Attributes":
                show(name, piece)
    else:
        print([(p.pid, p.usedGpuMemory) for p in nvml.nvmlDeviceGetComputeRunningProcesses(gpu)])
        print([(p.pid, p.usedGpuMemory) for p in nvml.nvmlDeviceGetGraphicsRunningProcesses(gpu)])
        print([(row.pid, row.smUtil) for row in nvml.nvmlDeviceGetProcessUtilization(gpu, 0)])
nvml.nvmlShutdown()
