"""The usual way to watch GPU processes from Python: every 200 ms, ask NVML
about each GPU and psutil about every process. It only reads, and emits nothing."""

import time

import psutil
import pynvml as nvml


def read_gpu(handle: object) -> list[object]:
    figures: list[object] = [
        nvml.nvmlDeviceGetMemoryInfo(handle),
        nvml.nvmlDeviceGetUtilizationRates(handle),
        nvml.nvmlDeviceGetTemperature(handle, nvml.NVML_TEMPERATURE_GPU),
        nvml.nvmlDeviceGetPowerUsage(handle),
        nvml.nvmlDeviceGetPcieThroughput(handle, nvml.NVML_PCIE_UTIL_RX_BYTES),
        nvml.nvmlDeviceGetPcieThroughput(handle, nvml.NVML_PCIE_UTIL_TX_BYTES),
    ]
    users = nvml.nvmlDeviceGetComputeRunningProcesses(handle) + nvml.nvmlDeviceGetGraphicsRunningProcesses(handle)
    return figures + [(user.pid, user.usedGpuMemory) for user in users]


def main() -> None:
    nvml.nvmlInit()
    handles = [nvml.nvmlDeviceGetHandleByIndex(i) for i in range(nvml.nvmlDeviceGetCount())]
    while True:
        began = time.monotonic()
        for handle in handles:
            read_gpu(handle)
        by_name: dict[str, float] = {}
        for process in psutil.process_iter(["name", "cpu_percent"]):
            by_name[process.info["name"]] = by_name.get(process.info["name"], 0) + (process.info["cpu_percent"] or 0)
        psutil.cpu_percent()
        psutil.net_io_counters()
        time.sleep(max(0, began + 0.2 - time.monotonic()))


main()
