"""A real PyTorch, Lightning or transformers job on a simulated GPU, with one line that may stall it.

It trains for a time with the fault and then, if asked, for a time without. The argument is a stalls.Job as JSON.
Each fault's line ends in a comment with its name.
"""

import contextlib
import itertools
import json
import os
import queue
import random
import socket
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import simgpu
import torch
from torch.utils.data import DataLoader, Dataset, default_collate


@dataclass
class Job:
    framework: str
    fault: str
    seed: int
    seconds: float
    fixed_seconds: float
    directory: str


Batch = dict[str, torch.Tensor]
job = Job(**json.loads(sys.argv[1]))
chance = random.Random(job.seed)
KERNEL = chance.choice([0.03, 0.06, 0.12, 0.2])
STALL = KERNEL * chance.uniform(0.6, 2.0)
BATCH, EVERY = 4, chance.choice([1, 3, 10])
WORKERS = {"remote_read": 2, "worker_decode": 1, "worker_start": 1, "healthy_workers": 2}.get(job.fault, 0)
FIXED = os.path.join(job.directory, "fixed")
times: dict[bool, list[float]] = {False: [], True: []}
server, silent_peer = socket.socketpair()


def has(*faults: str) -> bool:
    """Asks the file system, since workers must learn of the fix too."""
    return job.fault in faults and not os.path.exists(FIXED)


def deadline(seconds: float) -> float:
    return time.perf_counter() + seconds


class Samples(Dataset[Batch]):
    def __len__(self) -> int:
        return BATCH * (12 if job.fault == "worker_start" else 100_000)

    def __getitem__(self, index: int) -> Batch:
        if has("slow_read"):
            time.sleep(STALL / BATCH)  # slow_read
        if has("remote_read"):
            threading.Event().wait(WORKERS * (KERNEL + STALL) / BATCH)  # remote_read
        if has("healthy_workers"):
            time.sleep(0.6 * WORKERS * KERNEL / BATCH)
        if has("decode", "worker_decode"):
            end = deadline((STALL + WORKERS * KERNEL) / BATCH)
            any(time.perf_counter() > end for _ in itertools.count())  # decode worker_decode
        return {"x": torch.full((8,), float(index % 7))}


def collate(samples: list[Batch]) -> Batch:
    if has("collate"):
        end = deadline(STALL)
        any(torch.rand(2000).sort() and time.perf_counter() > end for _ in itertools.count())  # collate
    batch: Batch = default_collate(samples)
    return batch


def open_index(_worker: int) -> None:
    if has("worker_start"):
        time.sleep(0.5 + 8 * STALL)  # worker_start


def make_loader() -> DataLoader[Batch]:
    return DataLoader(Samples(), BATCH, num_workers=WORKERS, collate_fn=collate, worker_init_fn=open_index)


class SlowFile:
    def write(self, data: bytes) -> int:
        time.sleep(EVERY * STALL * len(data) / (1 << 20))  # checkpoint
        return len(data)

    def flush(self) -> None:
        pass


class Net(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)

    def forward(self, x: torch.Tensor) -> Batch:
        simgpu.launch("transformer" if job.seed % 2 else "convolution", KERNEL)
        return {"loss": self.layer(x).square().mean() * 1e-6}


def end_step() -> bool:
    """Does what a job does once a step's kernels are queued, and returns whether it is to stop."""
    time.sleep(KERNEL / 2)  # This costs nothing, since the GPU is busy.
    simgpu.synchronize()
    fixed = os.path.exists(FIXED)
    times[fixed].append(time.time())
    if len(times[fixed]) % EVERY == 0:
        if has("logging"):
            server.settimeout(EVERY * STALL)
            with contextlib.suppress(TimeoutError):
                server.recv(1)  # logging
        if has("metric"):
            end = deadline(EVERY * STALL)
            any(time.perf_counter() > end for _ in itertools.count())  # metric
        if has("checkpoint"):
            file: Any = SlowFile()
            torch.save(torch.empty(1 << 20, dtype=torch.uint8), file)
    if time.time() - times[fixed][0] < (job.fixed_seconds if fixed else job.seconds):
        return False
    open(FIXED, "w").close()
    return fixed or not job.fixed_seconds


def prefetched() -> Iterator[Batch]:
    ready: queue.Queue[Batch] = queue.Queue(2)

    def produce() -> None:
        while True:
            if has("thread_read"):
                time.sleep(KERNEL + STALL)  # thread_read
            ready.put({"x": torch.ones(BATCH, 8)})

    threading.Thread(target=produce, daemon=True).start()
    while True:
        yield ready.get()


def train_with_torch() -> None:
    net, loader = Net(), make_loader()
    optimizer = torch.optim.SGD(net.parameters(), 0.01)
    while True:
        for batch in prefetched() if job.fault == "thread_read" else loader:
            net(**batch)["loss"].backward()
            optimizer.step()
            optimizer.zero_grad()
            if end_step():
                return


def train_with_lightning() -> None:
    import lightning

    class Module(lightning.LightningModule):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.net = Net()

        def training_step(self, batch: Batch, _index: int) -> Any:
            return self.net(**batch)["loss"]

        def on_train_batch_end(self, *_: Any) -> None:
            self.trainer.should_stop = end_step()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters(), 0.01)

    trainer = lightning.Trainer(max_epochs=-1, logger=False, enable_checkpointing=False, enable_progress_bar=False)
    trainer.fit(Module(), make_loader())


def train_with_transformers() -> None:
    import transformers

    class Ending(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
            control.should_training_stop = end_step()

    class Trainer(transformers.Trainer):  # type: ignore[misc]
        def get_train_dataloader(self) -> Any:
            return self.accelerator.prepare(make_loader())

    arguments = transformers.TrainingArguments(
        job.directory, max_steps=10**6, use_cpu=True, save_strategy="no", logging_strategy="no", disable_tqdm=True
    )
    Trainer(Net(), arguments, train_dataset=Samples(), callbacks=[Ending()]).train()


def measured(steps: list[float]) -> dict[str, float]:
    """Leaves out the first steps, which may have had their batches from before."""
    steps = steps[EVERY:] if len(steps) > 3 * EVERY else steps
    return {"from": steps[0], "to": steps[-1], "rate": (len(steps) - 1) / (steps[-1] - steps[0])} if steps else {}


if __name__ == "__main__":
    simgpu.hold(30000)
    globals()[f"train_with_{job.framework}"]()
    with open(os.path.join(job.directory, "truth.json"), "w") as truth:
        json.dump({"faulty": measured(times[False]), "fixed": measured(times[True])}, truth)
