"""A callback for transformers: `Trainer(callbacks=[gpuproc.transformers.Callback()])`."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from transformers import DefaultFlowCallback, TrainerCallback, TrainerControl, TrainerState, TrainingArguments
from transformers.trainer_callback import CallbackHandler

from ._run import Run, warn
from ._training import Training, tokens_in


class _TokenCounter:
    """A forward hook. The trainer's own count is off by default, because it waits for the GPU and the other ranks."""

    tokens = 0

    def __call__(self, model: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # In compiled code a count would make every step compile anew.
        if not torch.compiler.is_compiling() and model.training:
            self.tokens += tokens_in(kwargs)


class Callback(TrainerCallback):
    """Watches `Trainer.train`, logs where the GPUs' time goes, and prints the verdict.

    interval is the least seconds between two logged values, and price is money per GPU-hour.
    """

    def __init__(self, interval: float = 30, price: float | None = None) -> None:
        self._interval, self._price = interval, price
        self._training: Training | None = None
        self._counter = _TokenCounter()
        self._hook: torch.utils.hooks.RemovableHandle | None = None
        self._seen = 0
        self._unlogged: dict[str, float] = {}
        self.run: Run | None = None
        """The last run, whose `report` is set once it has ended."""

    def on_train_begin(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._end()  # A run that raised an exception had no end.
        self._precede_loggers()
        self._training = Training(self._interval, self._price, args.local_process_index, args.world_size)
        self.run, self._seen, self._unlogged, self._counter.tokens = self._training.run, state.num_input_tokens_seen, {}, 0
        self._hook = kwargs["model"].register_forward_pre_hook(self._counter, with_kwargs=True)
        self._stage("train")

    def on_step_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if self._training:
            counted_by_trainer = (state.num_input_tokens_seen - self._seen) // args.world_size
            self._unlogged = self._training.step(counted_by_trainer or self._counter.tokens) or self._unlogged
            self._seen, self._counter.tokens = state.num_input_tokens_seen, 0
        self.on_epoch_end(args, state, control)

    def on_epoch_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        if control.should_evaluate:
            self._stage("eval")

    def on_evaluate(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        self._stage("train")

    def on_log(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        """Adds the values to the logs that the trainer is about to hand to its loggers. The last has the whole run's."""
        logs = kwargs["logs"]
        if self._training and "train_runtime" in logs:
            self._unlogged = self._training.end()
        elif "loss" not in logs:
            return
        logs.update(self._unlogged)
        if state.log_history:
            state.log_history[-1].update(self._unlogged)
        self._unlogged = {}

    def on_train_end(self, args: TrainingArguments, state: TrainerState, control: TrainerControl, **kwargs: Any) -> None:
        training = self._training
        self._end()
        if training:
            training.print_verdict()

    def _end(self) -> None:
        if self._hook:
            self._hook.remove()
        if self._training:
            self._training.end()
        self._training = self._hook = None

    def _stage(self, name: str) -> None:
        if self._training:
            self._training.run.stage(name)

    def _precede_loggers(self) -> None:
        """The trainer calls its loggers before a user's callbacks, and gives those no way to log. So this one moves ahead."""
        frame = inspect.currentframe()
        while frame and not isinstance(frame.f_locals.get("self"), CallbackHandler):
            frame = frame.f_back
        if frame is None:
            warn("this trainer's loggers cannot be reached, so they get no values")
            return
        handler = frame.f_locals["self"]
        # The handler is iterating over the old list. The default flow stays first, since it decides when to evaluate.
        handler.callbacks = sorted(handler.callbacks, key=lambda c: (not isinstance(c, DefaultFlowCallback), c is not self))
