"""What the callbacks of all trainers share."""

from __future__ import annotations

import sys
import time
from collections.abc import Mapping
from typing import Any

from ._run import Run

# The logged names of the report's figures.
_FIGURES = {
    "avg_flop_utilization": "flop_utilization",
    "joules_per_step": "joules_per_step",
    "steps_per_second": "steps_per_second",
    "tokens_per_second": "tokens_per_second",
}


def metrics_of(report: Mapping[str, Any] | None) -> dict[str, float]:
    """Picks a report's values for a logger. A chart cannot mark a value as partial, so those are left out."""
    if not report:
        return {}
    figures = {key: value for key, value in report.get("cost", {}).items() if key not in report.get("partial", ())}
    metrics = {name: figures[key] for key, name in _FIGURES.items() if key in figures}
    if "joules" in figures and figures.get("seconds"):
        metrics["watts"] = figures["joules"] / figures["seconds"]
    held = sum(report.get("budget", {}).values())
    if held:
        metrics.update({f"budget/{part}": seconds / held for part, seconds in report["budget"].items()})
    return {f"gpuproc/{name}": float(value) for name, value in metrics.items()}


def tokens_in(batch: object) -> int:
    """Returns the size of a batch's token ids, padding included. It reads no value, which would wait for the GPU."""
    if isinstance(batch, (tuple, list)) and batch:
        batch = batch[0]
    if isinstance(batch, Mapping):
        ids = batch.get("input_ids")
    else:
        ids = batch if getattr(batch, "ndim", 0) == 2 and str(getattr(batch, "dtype", "")) in ("torch.int64", "torch.int32") else None
    return int(ids.numel()) if ids is not None and hasattr(ids, "numel") else 0


class Training:
    """A trainer's run on one rank. The first rank of each host gets the report."""

    def __init__(self, interval: float, price: float | None, local_rank: int, world_size: int) -> None:
        self.run = Run(price, _distributed=world_size > 1, _wants_report=local_rank == 0)
        self._interval, self._leads = interval, local_rank == 0
        self._ended = False
        self.run.__enter__()
        self._due = time.monotonic() + interval

    def step(self, tokens: int) -> dict[str, float]:
        """Counts a step. Now and then it returns the values of the last interval, for which it never waits."""
        self.run.step(tokens)
        if not self._leads:
            return {}
        if time.monotonic() >= self._due:
            self._due = time.monotonic() + self._interval
            self.run._ask_for_recent()
        return metrics_of(self.run._take_recent())

    def end(self, error: BaseException | None = None) -> dict[str, float]:
        """Returns the values of the whole run, the first time."""
        if self._ended:
            return {}
        self._ended = True
        self.run.__exit__(type(error), error)
        return metrics_of(self.run.report)

    def print_verdict(self) -> None:
        if self.run.report is not None and not self.run._under_report:  # which prints its own
            print(self.run, file=sys.stderr, flush=True)
