"""A real DDP job on gloo, with one injected fault.

Each rank queues its kernels and its all-reduce on a simulated GPU, goes on, and then spins until they are done.
The argument is a torchrun.Job as JSON.
"""

import atexit
import json
import os
import random
import sys
import time
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import simgpu
import torch
import torch.distributed as dist
from torch.utils.data import DataLoader, Dataset


@dataclass
class Job:
    fault: str
    strength: float
    culprit: int
    ranks: int
    workers: int
    seed: int
    seconds: float
    idle_waits: bool
    store: str
    directory: str


job = Job(**json.loads(sys.argv[1]))
rank = int(os.environ["RANK"])
at_fault = job.culprit in (rank, -1)
chance = random.Random(job.seed * 100 + rank)
kernel_seconds = random.Random(job.seed).uniform(0.2, 0.35)
vram_mib = 30000.0 + (15000 * rank if job.fault == "pipeline" else chance.uniform(0, 600))


@atexit.register
def exit_at_once() -> None:
    """Unloading PyTorch takes a busy machine longer than the job."""
    os._exit(int(hasattr(sys, "last_value")))


def has(*faults: str) -> bool:
    return at_fault and job.fault in faults


def burn(seconds: float) -> None:
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


class Samples(Dataset[torch.Tensor]):
    """At strength 2, the workers together deliver a batch in twice the kernels' time."""

    def __len__(self) -> int:
        return 6 * job.workers

    def __getitem__(self, index: int) -> torch.Tensor:
        seconds = kernel_seconds * job.strength * job.workers * random.uniform(0.8, 1.2)
        if has("cpu_loader", "few_cpus"):
            burn(seconds)
        elif has("sleeping_loader"):
            time.sleep(seconds)
        elif has("remote_loader"):
            # With a timeout Python waits in poll, and without one in recv.
            timeout = 60 if job.seed % 2 else None
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            opener.open(f"{job.store}?seconds={seconds}", timeout=timeout).read()
        return torch.full((8,), float(index))


class SlowFile:
    """A file on storage that takes 16 MiB a second."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file

    def write(self, data: bytes) -> int:
        for at in range(0, len(data), 1 << 20):
            time.sleep(self.file.write(data[at : at + (1 << 20)]) / (16 << 20))
        return len(data)

    def flush(self) -> None:
        self.file.flush()


def save_checkpoint(seconds: float) -> None:
    with open(os.path.join(job.directory, f"checkpoint-{rank}.pt"), "wb") as file:
        torch.save(torch.empty(int(seconds * (16 << 20)), dtype=torch.uint8), SlowFile(file))


def run_kernels(seconds: float) -> None:
    simgpu.launch("convolution" if job.seed % 2 else "transformer", seconds)
    if job.ranks > 1 and not job.idle_waits:
        simgpu.launch("collective", 0.002, peers=range(job.ranks))
    time.sleep(kernel_seconds / 2)  # host code that costs nothing, since the GPU is busy
    simgpu.synchronize()


def step(model: torch.nn.Module, batch: torch.Tensor, progress: float) -> bool:
    """Trains on one batch, and returns whether every rank is to stop."""
    extra = kernel_seconds * (job.strength - 1)
    if has("busy_trainer"):
        burn(extra)
    elif has("sleeping_trainer", "healthy"):
        time.sleep(extra)
    elif has("hang") and progress > 0.45:
        time.sleep(job.seconds * job.strength)
        os._exit(1)  # as a watchdog would
    elif has("leak"):
        needed_mib = 30000 + 51000 * progress * job.strength
        if needed_mib > 81000:
            raise torch.OutOfMemoryError("CUDA out of memory")
        simgpu.hold(needed_mib, rank)

    loss = model(batch).sum()
    if job.fault == "on_cpu":
        burn(kernel_seconds)
    else:
        slowed = has("slow_kernels", "throttled", "pipeline")
        run_kernels((kernel_seconds + (extra if slowed else 0)) * chance.uniform(0.97, 1.03))
    loss.backward()
    done = torch.tensor(float(progress >= 1))
    dist.all_reduce(done)
    return bool(done > 0)


def main() -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    loader = DataLoader(
        Samples(),
        num_workers=job.workers,
        multiprocessing_context="fork",
        persistent_workers=job.seed % 3 == 0 or job.fault not in ("cpu_loader", "remote_loader", "sleeping_loader", "few_cpus"),
    )
    simgpu.hold(vram_mib, rank)
    began = saved = 0.0
    while True:
        for batch in loader:
            if not began:
                dist.barrier()
                began = saved = time.monotonic()
                Path(job.directory, f"began-{rank}").write_text(f"{time.time():.3f}")
            if step(model, batch, (time.monotonic() - began) / job.seconds):
                return
            if has("checkpoint") and time.monotonic() - saved > 3:
                save_checkpoint(3 * (job.strength - 1))
                saved = time.monotonic()


main()
