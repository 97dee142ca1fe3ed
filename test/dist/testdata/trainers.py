"""Trains a tiny model with a callback of gpuproc, on a simulated GPU, and writes what its loggers got to result.json.

Every run has 12 steps of two batches on each rank, with 4 times 8 tokens a batch.
"""

import json
import os
import sys
import time
from pathlib import Path
from typing import Any

import simgpu
import torch

import gpuproc

rank = int(os.environ.get("LOCAL_RANK", "0"))
ranks = int(sys.argv[2])
samples = [{"input_ids": torch.arange(8), "labels": torch.arange(8)}] * (12 * 2 * 4 * ranks)


def run_kernels(*_: object) -> None:
    time.sleep(0.15)
    simgpu.launch("transformer", 0.1)
    simgpu.synchronize()


def with_lightning() -> Any:
    import lightning
    from lightning.pytorch.loggers import TensorBoardLogger, WandbLogger

    class Model(lightning.LightningModule):
        def __init__(self) -> None:
            super().__init__()
            self.embedding = torch.nn.Embedding(8, 1)

        def training_step(self, batch: dict[str, torch.Tensor]) -> torch.Tensor:
            run_kernels()
            return self.embedding(batch["input_ids"]).sum()

        def validation_step(self, batch: dict[str, torch.Tensor]) -> None:
            run_kernels()

        def configure_optimizers(self) -> torch.optim.Optimizer:
            return torch.optim.SGD(self.parameters())

    callback = gpuproc.lightning.Callback(interval=2)
    trainer = lightning.Trainer(
        callbacks=[callback],
        logger=[TensorBoardLogger("board"), WandbLogger()],
        devices=ranks,
        max_epochs=1,
        accumulate_grad_batches=2,
        limit_val_batches=4,
        enable_progress_bar=False,
        enable_checkpointing=False,
    )
    loader = torch.utils.data.DataLoader(samples, batch_size=4)
    trainer.fit(Model(), loader, loader)
    return callback


def with_transformers() -> Any:
    import transformers

    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=8, n_positions=8, n_embd=4, n_layer=1, n_head=1))
    model.register_forward_hook(run_kernels)
    arguments = transformers.TrainingArguments(
        "output",
        num_train_epochs=1,
        per_device_train_batch_size=4,
        gradient_accumulation_steps=2,
        logging_steps=1,
        eval_strategy="epoch",
        save_strategy="no",
        report_to=["tensorboard", "wandb"],
        use_cpu=True,
        disable_tqdm=True,
    )
    callback = gpuproc.transformers.Callback(interval=2)
    transformers.Trainer(model, arguments, train_dataset=samples, eval_dataset=samples[:32], callbacks=[callback]).train()
    assert not model._forward_pre_hooks
    return callback


def in_tensorboard() -> dict[str, list[float]]:
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(next(Path().rglob("events.out.tfevents.*")).parent)).Reload()
    return {tag: [event.value for event in events.Scalars(tag)] for tag in events.Tags()["scalars"]}


def in_wandb() -> dict[str, list[float]]:
    import wandb
    from wandb.proto.wandb_internal_pb2 import Record
    from wandb.sdk.internal.datastore import DataStore

    wandb.finish()
    wandb.teardown()
    store, values = DataStore(), {}
    store.open_for_scan(str(next(Path().glob("wandb/offline-run-*/*.wandb"))))
    while data := store.scan_data():
        for item in Record.FromString(data).history.item:
            if "gpuproc" in (key := item.key or item.nested_key[0]):
                values.setdefault(key, []).append(json.loads(item.value_json))
    return values


simgpu.hold(1000, rank)
run = globals()[f"with_{sys.argv[1]}"]().run
if rank == 0:
    Path("result.json").write_text(json.dumps({"report": run.report, "text": str(run), "loggers": [in_tensorboard(), in_wandb()]}))
