"""A watched block of code, and its report."""

from __future__ import annotations

import contextlib
import html
import logging
import os
from typing import Any, SupportsInt

from ._watcher import Connection, WatcherError

_warned: set[str] = set()


def local_rank() -> int:
    for name in ("LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"):
        if os.environ.get(name, "").isdecimal():
            return int(os.environ[name])
    return 0


def warn(reason: str) -> None:
    """Logs once per process and host. It is no warnings.warn, which a filter can turn into an exception."""
    if reason not in _warned and local_rank() == 0:
        _warned.add(reason)
        logging.getLogger("gpuproc").warning("gpuproc: %s. The job goes on.", reason.rstrip("."))


def _open_marks() -> int | None:
    """Opens GPUPROC_MARKS for a `gpuproc report` that cannot be reached otherwise, as from another network namespace."""
    try:
        return os.open(os.environ["GPUPROC_MARKS"], os.O_WRONLY | os.O_APPEND | os.O_NONBLOCK) if local_rank() == 0 else None
    except (KeyError, OSError):
        return None


def _status_of(error: BaseException | None) -> int:
    """Returns the exit status of a script that ends so."""
    if isinstance(error, SystemExit):
        return error.code & 0xFF if isinstance(error.code, int) else int(error.code is not None)
    if isinstance(error, KeyboardInterrupt):
        return 130
    return int(isinstance(error, Exception))


class Run:
    """What `watch` returns. Whatever becomes of the watcher, the block runs on."""

    def __init__(self, price: float | None = None, *, _distributed: bool = False, _wants_report: bool = True) -> None:
        self.report: dict[str, Any] | None = None
        """The report's JSON once the block has ended, or None if there is no report."""
        self._price = float(price or 0)
        if not 0 <= self._price < 1e12:
            raise ValueError(f"{price} is no price; give the money per GPU-hour, such as 2.50")
        self._distributed, self._wants_report = _distributed, _wants_report
        self._text = "gpuproc: the report comes when the block ends."
        self._page = ""
        self._steps = self._tokens = 0
        self._stage = ""
        self._connection: Connection | None = None
        self._marks: int | None = None
        self._asked = self._under_report = False

    def __enter__(self) -> Run:
        if self._connection is not None:
            raise RuntimeError("this run is being watched already; call gpuproc.watch() again for another block")
        self.report, self._page, self._steps, self._tokens, self._stage, self._asked = None, "", 0, 0, "", False
        try:
            self._connection = Connection.join(self._distributed)
            self._under_report = self._connection.under_report
        except Exception as error:
            self._give_up(error)
        if not self._under_report:
            self._marks = _open_marks()
        return self

    def __exit__(self, kind: object = None, error: BaseException | None = None, traceback: object = None) -> None:
        try:
            if self._wants_report:
                self._finish(_status_of(error))
        finally:
            self._disconnect()
            if self._marks is not None:
                os.close(self._marks)
                self._marks = None

    def step(self, tokens: SupportsInt | None = None) -> None:
        """Counts a step, with this process's tokens in it."""
        self._steps += 1
        if tokens is not None:
            try:
                self._tokens += min(max(int(tokens), 0), 1 << 53)
            except Exception as error:
                warn(f"run.step got a {type(tokens).__name__} that is no number of tokens ({type(error).__name__}); it is left out")
        if self._connection is not None:
            counts = self._connection.counts
            counts[1] = self._tokens
            counts[0] = self._steps
        if self._marks is not None:
            self._mark(f"steps {self._steps}\ntokens {self._tokens}" if self._tokens else f"steps {self._steps}")

    def stage(self, name: str) -> None:
        """Ends the current stage and begins another."""
        name = " ".join(str(name).split())[:100]
        if name and name != self._stage:
            self._stage = name
            if self._connection is not None:
                self._connection.counts[2] += 1
            self._send(stage=name, steps=self._steps, tokens=self._tokens)
            self._mark(f"stage {name}")

    def __str__(self) -> str:
        return self._text

    __repr__ = __str__

    def _repr_html_(self) -> str | None:
        """The page has styles of its own, which a frame keeps from the notebook."""
        if not self._page:
            return None
        style = "width: 100%; height: 40em; border: 0; resize: vertical"
        return f'<iframe title="gpuproc report" sandbox style="{style}" srcdoc="{html.escape(self._page)}"></iframe>'

    def __getstate__(self) -> dict[str, Any]:
        """A copy, such as one in a checkpoint or a worker, watches nothing."""
        return {**self.__dict__, "_connection": None, "_marks": None}

    def _mark(self, lines: str) -> None:
        if self._marks is not None:
            with contextlib.suppress(OSError):
                os.write(self._marks, (lines + "\n").encode(errors="replace"))

    def _send(self, **message: object) -> None:
        try:
            if self._connection is not None:
                self._connection.send(message)
        except OSError as error:
            self._give_up(error)

    def _receive(self, wait: bool) -> dict[str, Any] | None:
        try:
            return self._connection.receive(wait) if self._connection else None
        except Exception as error:
            self._give_up(error)
            return None

    def _ask_for_recent(self) -> None:
        """Asks for a report of the time since the last one, which `_take_recent` gets later."""
        if not self._asked:
            self._asked = True
            self._send(ask="recent")

    def _take_recent(self, wait: bool = False) -> dict[str, Any] | None:
        answer = self._receive(wait) if self._asked else None
        self._asked = self._asked and answer is None
        return answer.get("report") if answer else None

    def _finish(self, status: int) -> None:
        self._send(ask="whole", price=self._price, status=status)
        self._take_recent(wait=True)
        answer = self._receive(wait=True)
        if answer and "error" in answer:
            self._give_up(WatcherError(answer["error"]))
        elif answer:
            self.report, self._text, self._page = answer["report"], answer["text"].rstrip("\n"), answer["html"]

    def _give_up(self, error: Exception) -> None:
        if self._connection is not None and not self._connection.is_open:
            self._text = "gpuproc: the report is in the process that began the block."
        else:
            reason = "the watcher has died" if isinstance(error, ConnectionError) else str(error)
            self._text = f"gpuproc: no report, because {reason.rstrip('.')}."
            warn(f"there will be no report, because {reason}")
        self._disconnect()

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()


def watch(price: float | None = None) -> Run:
    """Watches this process and its children for the length of a `with` block. price is money per GPU-hour."""
    return Run(price)
