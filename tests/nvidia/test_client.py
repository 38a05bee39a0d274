"""Reads the simulated driver through nvidia-ml-py. client.sh sets both up."""

import ctypes
import json
import os
import subprocess
import time
import tomllib
import unittest
from pathlib import Path

import pynvml as nv

NODE = tomllib.loads(Path(__file__).with_name("node.toml").read_text())
PLAIN, SLICED = NODE["gpu"]
NO_INSTANCE = 0xFFFFFFFF
LISTS = {"compute": "Compute", "graphics": "Graphics", "mps": "MPSCompute"}


def records(listed):
    return [
        (p.pid, p.usedGpuMemory, p.gpuInstanceId, p.computeInstanceId) for p in listed
    ]


class SimulatedDriver(unittest.TestCase):
    def setUp(self):
        nv.nvmlInit()
        self.addCleanup(nv.nvmlShutdown)
        self.plain, self.sliced = map(nv.nvmlDeviceGetHandleByIndex, range(2))
        self.gpus = [(self.plain, PLAIN), (self.sliced, SLICED)]

    def test_identity(self):
        self.assertEqual(nv.nvmlSystemGetDriverVersion(), NODE["driver"])
        self.assertEqual(nv.nvmlDeviceGetCount(), len(NODE["gpu"]))
        for handle, gpu in self.gpus:
            self.assertEqual(nv.nvmlDeviceGetUUID(handle), gpu["uuid"])
            self.assertEqual(nv.nvmlDeviceGetName(handle), "Simulated " + gpu["name"])
            self.assertEqual(nv.nvmlDeviceGetMinorNumber(handle), gpu["minor"])

    def test_pci_address(self):
        for bus, (handle, _) in enumerate(self.gpus, start=1):
            pci = nv.nvmlDeviceGetPciInfo(handle)
            self.assertEqual((pci.domain, pci.bus, pci.device), (0, bus, 0))
            self.assertEqual(pci.busId, f"00000000:{bus:02}:00.0")
            self.assertEqual(pci.busIdLegacy, f"0000:{bus:02}:00.0")

    def test_memory_in_both_versions(self):
        for handle, gpu in self.gpus:
            total, used = gpu["memory_total_bytes"], gpu["memory_used_bytes"]
            for version in (None, nv.nvmlMemory_v2):
                got = nv.nvmlDeviceGetMemoryInfo(handle, version)
                self.assertEqual(
                    (got.total, got.used, got.free), (total, used, total - used)
                )

    def test_power_and_energy(self):
        for handle, gpu in self.gpus:
            power = nv.nvmlDeviceGetPowerUsage(handle)
            energy = nv.nvmlDeviceGetTotalEnergyConsumption(handle)
            self.assertEqual(power, gpu["power_milliwatts"])
            self.assertEqual(energy, gpu["energy_millijoules"])

    def test_utilization(self):
        rates = nv.nvmlDeviceGetUtilizationRates(self.plain)
        self.assertEqual(rates.gpu, PLAIN["utilization_percent"])
        with self.assertRaises(nv.NVMLError_NotSupported):
            nv.nvmlDeviceGetUtilizationRates(self.sliced)

    def test_process_lists(self):
        for kind, name in LISTS.items():
            wanted = [
                (p["pid"], p.get("memory_bytes"), NO_INSTANCE, NO_INSTANCE)
                for p in PLAIN["process"]
                if kind in p["kinds"]
            ]
            self.assertGreater(len(wanted), 1, "one record is right at any size")
            function = f"nvmlDeviceGet{name}RunningProcesses"
            # Not every release wraps _v2.
            versions = ["_v3", "_v2"] if hasattr(nv, function + "_v2") else ["_v3"]
            for version in versions:
                with self.subTest(function + version):
                    listed = getattr(nv, function + version)(self.plain)
                    self.assertEqual(records(listed), wanted)

    def test_process_utilization(self):
        before = time.time_ns() // 1000
        rows = nv.nvmlDeviceGetProcessUtilization(self.plain, 0)
        after = time.time_ns() // 1000
        busy = [p for p in PLAIN["process"] if "sm_percent" in p]
        self.assertEqual(
            [(row.pid, row.smUtil) for row in rows],
            [(p["pid"], p["sm_percent"]) for p in busy],
        )
        for row in rows:
            self.assertTrue(before <= row.timeStamp <= after, row.timeStamp)
        with self.assertRaises(nv.NVMLError_NotFound):
            nv.nvmlDeviceGetProcessUtilization(self.plain, after + 60_000_000)

    def test_mig_mode_and_holes(self):
        off, on = nv.NVML_DEVICE_MIG_DISABLE, nv.NVML_DEVICE_MIG_ENABLE
        self.assertEqual(nv.nvmlDeviceGetMigMode(self.plain), [off, off])
        self.assertEqual(nv.nvmlDeviceGetMigMode(self.sliced), [on, on])
        self.assertEqual(nv.nvmlDeviceGetMaxMigDeviceCount(self.plain), 0)
        self.assertEqual(nv.nvmlDeviceGetMaxMigDeviceCount(self.sliced), 7)
        with self.assertRaises(nv.NVMLError_NotFound):
            nv.nvmlDeviceGetMigDeviceHandleByIndex(self.sliced, 1)

    def test_slices(self):
        for part in SLICED["slice"]:
            handle = nv.nvmlDeviceGetMigDeviceHandleByIndex(self.sliced, part["index"])
            own = [p for p in SLICED["process"] if p["slice"] == part["index"]]
            self.assertEqual(nv.nvmlDeviceGetUUID(handle), part["uuid"])
            self.assertEqual(nv.nvmlDeviceGetGpuInstanceId(handle), part["instance"])
            memory = nv.nvmlDeviceGetMemoryInfo(handle)
            self.assertEqual(memory.total, part["memory_total_bytes"])
            self.assertEqual(memory.used, sum(p["memory_bytes"] for p in own))
            self.assertEqual(
                records(nv.nvmlDeviceGetComputeRunningProcesses(handle)),
                [(p["pid"], p["memory_bytes"], part["instance"], 0) for p in own],
            )

    def test_busy_time_of_slices(self):
        self.assertFalse(nv.nvmlGpmQueryDeviceSupport(self.plain).isSupportedDevice)
        self.assertTrue(nv.nvmlGpmQueryDeviceSupport(self.sliced).isSupportedDevice)
        first, second = nv.nvmlGpmSampleAlloc(), nv.nvmlGpmSampleAlloc()
        self.addCleanup(nv.nvmlGpmSampleFree, first)
        self.addCleanup(nv.nvmlGpmSampleFree, second)
        for part in SLICED["slice"]:
            nv.nvmlGpmMigSampleGet(self.sliced, part["instance"], first)
            time.sleep(0.12)  # GPM refuses samples that are less than 100 ms apart.
            nv.nvmlGpmMigSampleGet(self.sliced, part["instance"], second)
            request = nv.c_nvmlGpmMetricsGet_t()
            request.version, request.numMetrics = nv.NVML_GPM_METRICS_GET_VERSION, 1
            request.sample1, request.sample2 = first, second
            request.metrics[0].metricId = nv.NVML_GPM_METRIC_GRAPHICS_UTIL
            metric = nv.nvmlGpmMetricsGet(request).metrics[0]
            self.assertEqual(metric.nvmlReturn, nv.NVML_SUCCESS)
            self.assertEqual(metric.value, part["utilization_percent"])

    def test_health_is_what_a_sample_has(self):
        gpu, recent = self.plain, nv.NVML_VOLATILE_ECC
        bits = nv.nvmlDeviceGetCurrentClocksEventReasons(gpu)
        reasons = {
            "sw_power_cap": nv.nvmlClocksThrottleReasonSwPowerCap,
            "sw_thermal": nv.nvmlClocksThrottleReasonSwThermalSlowdown,
            "hw_thermal": nv.nvmlClocksThrottleReasonHwThermalSlowdown,
        }
        *_, pending, failed = nv.nvmlDeviceGetRemappedRows(gpu)
        theirs = {
            "temperature_celsius": nv.nvmlDeviceGetTemperature(gpu, nv.NVML_TEMPERATURE_GPU),
            "power_limit_milliwatts": nv.nvmlDeviceGetEnforcedPowerLimit(gpu),
            "sm_clock_mhz": nv.nvmlDeviceGetClockInfo(gpu, nv.NVML_CLOCK_SM),
            "memory_clock_mhz": nv.nvmlDeviceGetClockInfo(gpu, nv.NVML_CLOCK_MEM),
            "ecc_corrected_errors": nv.nvmlDeviceGetTotalEccErrors(gpu, nv.NVML_MEMORY_ERROR_TYPE_CORRECTED, recent),
            "ecc_uncorrected_errors": nv.nvmlDeviceGetTotalEccErrors(gpu, nv.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, recent),
            "remap_pending": bool(pending),
        }
        self.assertEqual(theirs, {key: PLAIN[key] for key in theirs})
        if hasattr(nv, "nvmlDeviceGetTemperatureV"):
            newer = nv.nvmlDeviceGetTemperatureV(gpu, nv.NVML_TEMPERATURE_GPU)
            self.assertEqual(newer, theirs["temperature_celsius"])
        events = nv.nvmlEventSetCreate()
        self.addCleanup(nv.nvmlEventSetFree, events)
        nv.nvmlDeviceRegisterEvents(gpu, nv.nvmlEventTypeXidCriticalError, events)
        theirs |= {
            "last_xid": nv.nvmlEventSetWait_v2(events, 0).eventData,
            "remap_failed": bool(failed),
            "throttle_reasons": [name for name, bit in reasons.items() if bits & bit],
        }
        printed = subprocess.check_output([os.environ["SAMPLER"], "--once", "--json"])
        ours = json.loads(printed)["gpus"][0]
        self.assertEqual({key: ours[key] for key in theirs}, theirs)

    def test_activity_of_a_whole_gpu(self):
        request = nv.c_nvmlGpmMetricsGet_t()
        request.version, request.numMetrics = nv.NVML_GPM_METRICS_GET_VERSION, 1
        request.sample1 = nv.nvmlGpmSampleGet(self.sliced, nv.nvmlGpmSampleAlloc())
        time.sleep(0.12)
        request.sample2 = nv.nvmlGpmSampleGet(self.sliced, nv.nvmlGpmSampleAlloc())
        for key, metric in ("sm", nv.NVML_GPM_METRIC_SM_UTIL), ("tensor", nv.NVML_GPM_METRIC_ANY_TENSOR_UTIL):
            request.metrics[0].metricId = metric
            value = nv.nvmlGpmMetricsGet(request).metrics[0].value
            self.assertEqual(value, SLICED[f"{key}_active_percent"])

    def test_errors(self):
        with self.assertRaises(nv.NVMLError_InvalidArgument):
            nv.nvmlDeviceGetHandleByIndex(len(NODE["gpu"]))
        words = nv.nvmlErrorString(ctypes.c_uint(nv.NVML_ERROR_DRIVER_NOT_LOADED))
        self.assertEqual(words, "driver not loaded")


if __name__ == "__main__":
    unittest.main()
