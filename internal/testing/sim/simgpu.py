"""Lets a Python program use a simulated GPU as it would use CUDA: kernels are queued, and a wait spins."""

import ctypes
import json
import os
from collections.abc import Iterable
from pathlib import Path

_STATES: dict[str, list[float]] = json.loads(Path(__file__).with_name("simgpu.json").read_text())
_cuda = ctypes.CDLL(os.path.join(os.environ["GPUSIM_DIR"], "tools", "libcuda.so.1"))


def _check(code: int) -> None:
    if code:
        raise RuntimeError(f"simulated CUDA error {code}")


def hold(mib: float, gpu: int = 0) -> None:
    """Puts this process on a GPU with that much memory. It uses one GPU, and stays on it until it exits."""
    _check(_cuda.gpusimHold(gpu, ctypes.c_uint64(int(mib) << 20)))


def launch(state: str, seconds: float, peers: Iterable[int] = ()) -> None:
    """Queues a kernel and returns. With peers, which include this GPU, its seconds begin when all of them run theirs."""
    load = (ctypes.c_double * len(_STATES[state]))(*_STATES[state])
    _check(_cuda.gpusimLaunch(load, ctypes.c_double(seconds), ctypes.c_uint64(sum(1 << gpu for gpu in peers))))


def synchronize() -> None:
    """Spins, without the GIL, until this process's kernels are done."""
    _check(_cuda.gpusimSynchronize())
