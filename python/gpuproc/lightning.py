"""A callback for Lightning: `Trainer(callbacks=[gpuproc.lightning.Callback()])`."""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._run import Run, warn
from ._training import Training, tokens_in

# Lightning comes under two names, whose trainers each want a callback of their own kind.
if TYPE_CHECKING:
    from lightning.pytorch import Callback as _Base
    from lightning.pytorch import Trainer
elif "lightning.pytorch" not in sys.modules and ("pytorch_lightning" in sys.modules or not importlib.util.find_spec("lightning")):
    from pytorch_lightning import Callback as _Base
else:
    from lightning.pytorch import Callback as _Base


class Callback(_Base):
    """Watches `Trainer.fit`, logs where the GPUs' time goes, and prints the verdict.

    interval is the seconds between two logged values, price is money per GPU-hour, and tokens counts those of a batch.
    """

    def __init__(self, interval: float = 30, price: float | None = None, tokens: Callable[[Any], int] = tokens_in) -> None:
        self._interval, self._price, self._tokens_in = interval, price, tokens
        self._training: Training | None = None
        self._global_step = self._tokens = 0
        self.run: Run | None = None
        """The last run, whose `report` is set once it has ended."""

    def on_fit_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._training = Training(self._interval, self._price, trainer.local_rank, trainer.world_size)
        self.run, self._tokens = self._training.run, 0

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._global_step = trainer.global_step

    def on_train_batch_end(self, trainer: Trainer, pl_module: Any, outputs: Any, batch: Any, *_: Any, **__: Any) -> None:
        self._tokens += self._tokens_in(batch)
        # A step is the optimizer's, so batches whose gradients accumulate make one.
        if self._training and trainer.global_step != self._global_step:
            self._log(trainer, self._training.step(self._tokens))
            self._tokens = 0

    def on_train_start(self, *_: Any, **__: Any) -> None:
        self._stage("train")

    def on_validation_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if not trainer.sanity_checking:
            self._stage("eval")

    def on_validation_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if not trainer.sanity_checking:
            self._stage("train")

    def on_train_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._end(trainer, None)

    on_fit_end = on_train_end  # It comes alone when there was nothing left to train.

    def on_exception(self, trainer: Trainer, pl_module: Any, exception: BaseException) -> None:
        self._end(trainer, exception)

    def _end(self, trainer: Trainer, error: BaseException | None) -> None:
        training, self._training = self._training, None
        if training:
            self._log(trainer, training.end(error))
            training.print_verdict()

    def _stage(self, name: str) -> None:
        if self._training:
            self._training.run.stage(name)

    def _log(self, trainer: Trainer, metrics: dict[str, float]) -> None:
        for logger in trainer.loggers if metrics and trainer.is_global_zero else ():
            try:
                logger.log_metrics(metrics, step=trainer.global_step)
            except Exception as error:
                warn(f"{type(logger).__name__} does not take its values: {error}")
