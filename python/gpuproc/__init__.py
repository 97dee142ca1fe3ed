"""Says where a job's GPU time goes, from inside the job.

    with gpuproc.watch() as run:
        for batch in loader:
            ...
            run.step(tokens=n)
    print(run)

`gpuproc.lightning.Callback` and `gpuproc.transformers.Callback` do the same for a trainer, and `%%gpuproc` for a cell.
"""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING

# The wheel also brings the programs to older Pythons.
if sys.version_info < (3, 8):  # noqa: UP036
    raise ImportError("the module gpuproc needs Python 3.8 or later; the program gpuproc works without it")

from ._notebook import load_ipython_extension, register_if_in_ipython
from ._run import Run, watch

if TYPE_CHECKING:
    from . import lightning as lightning
    from . import transformers as transformers

__all__ = ["Run", "load_ipython_extension", "watch"]


def __getattr__(name: str) -> ModuleType:
    """Imports a framework only when its callback is asked for."""
    if name in ("lightning", "transformers"):
        return importlib.import_module(f".{name}", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


register_if_in_ipython()
