"""Finds or starts the `gpuproc report` that watches this job on this host, and talks to it.

The watcher listens on an abstract Unix socket, and each message is a line of JSON: see internal/cli/report/watch/guests.go.
One that was started here ends when its last connection closes, however that process ended.
"""

from __future__ import annotations

import contextlib
import ctypes
import errno
import hashlib
import json
import mmap
import os
import shutil
import socket
import struct
import subprocess
import tempfile
import time
import weakref
from pathlib import Path
from typing import IO, Any

PATIENCE = 30.0
"""How many seconds the job waits for the watcher's greeting, and for its report."""

_INHERITED = "GPUPROC_WATCHER"
_PR_SET_PTRACER = 0x59616D61
_open: weakref.WeakSet[Connection] = weakref.WeakSet()


class WatcherError(Exception):
    """The job cannot be watched, for the reason in the message."""


def private_counts() -> memoryview[float]:
    return memoryview(bytearray(24)).cast("d")


def _find_program() -> str:
    """Prefers the program that came with this package, since an environment need not be on the PATH."""
    site = Path(__file__).absolute().parents[1]
    prefix = site.parent.parent.parent if site.name in ("site-packages", "dist-packages") else site  # as with pip's --target
    program = shutil.which("gpuproc", path=str(prefix / "bin")) or shutil.which("gpuproc")
    if program is None:
        raise WatcherError("the program gpuproc is not installed; install the wheel, or put it on the PATH")
    return program


def _job_address(distributed: bool) -> str:
    """Returns a name on which the ranks of one job agree."""
    env = os.environ
    sizes = [env.get(name, "1") for name in ("WORLD_SIZE", "SLURM_STEP_NUM_TASKS", "OMPI_COMM_WORLD_SIZE")]
    job = os.urandom(16).hex()
    if distributed or any(size != "1" for size in sizes):
        for names in (("MASTER_ADDR", "MASTER_PORT"), ("SLURM_JOB_ID", "SLURM_STEP_ID"), ("PMIX_NAMESPACE",)):
            if all(name in env for name in names):
                job = repr([env[name] for name in names])
                break
    return f"gpuproc-{os.getuid()}-{hashlib.sha256(job.encode()).hexdigest()[:32]}"


def _permit(watcher: int) -> None:
    """Lets a process that is not our ancestor read our stacks, which Yama's ptrace_scope=1 forbids otherwise. 0 ends that."""
    ctypes.CDLL(None).prctl(_PR_SET_PTRACER, ctypes.c_ulong(watcher), *[ctypes.c_ulong(0)] * 3)


def _permit_inherited() -> None:
    """Children, such as a loader's workers, do not inherit the permission. They give it again after a fork, or at import."""
    pid = os.environ.get(_INHERITED, "").partition(" ")[0]
    with contextlib.suppress(OSError, ValueError):
        if pid and b"--guests" in Path(f"/proc/{int(pid)}/cmdline").read_bytes():
            _permit(int(pid))


def _after_fork() -> None:
    for connection in list(_open):
        connection.socket.close()
        connection.counts = private_counts()
    _open.clear()
    _permit_inherited()


def _start(address: str, log: IO[bytes]) -> socket.socket | None:
    """Starts a watcher and connects to it, unless another rank has taken the address first."""
    with socket.socket(socket.AF_UNIX) as listener:
        command = [_find_program(), "report", "--discover=false", "--guests"]
        try:
            listener.bind("\0" + address)
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return None
            raise
        listener.listen(128)
        connected = _dial(address)
        # Through a shell that ends at once, it is no child that the job could wait for, and no terminal's signal reaches it.
        # The listener goes in as standard input, which a shell keeps for a background command only through a copy.
        subprocess.run(
            ["/bin/sh", "-c", 'exec 3<&0; "$@" <&3 3<&- &', "sh", *command],
            stdin=listener.fileno(),
            stdout=log,
            stderr=log,
            start_new_session=True,
            check=False,
        )
        return connected


def _dial(address: str) -> socket.socket | None:
    connected = socket.socket(socket.AF_UNIX)
    try:
        connected.settimeout(PATIENCE)
        connected.connect("\0" + address)
        _, uid, _ = struct.unpack("iII", connected.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid in (0, os.geteuid()):
            return connected
    except OSError:
        pass
    connected.close()
    return None


class Connection:
    """A line to the watcher. Its methods raise WatcherError or OSError."""

    def __init__(self, connected: socket.socket, address: str) -> None:
        self.socket = connected
        self.counts = private_counts()
        """The steps, tokens and stages so far, in memory that the watcher reads."""
        self.under_report = False
        """Whether the watcher is a `gpuproc report -- COMMAND` around this job."""
        self._address = address
        self._unsent = b""
        self._received = bytearray()
        self._announced = False
        _open.add(self)

    @classmethod
    def join(cls, distributed: bool) -> Connection:
        around = os.path.basename(os.environ.get("GPUPROC_MARKS", ""))
        inherited = os.environ.get(_INHERITED, "").partition(" ")[2]
        own = _job_address(distributed)
        reason = "another program has the watcher's address"
        # A watcher that is just ending may take a connection and drop it.
        for address in filter(None, (around, inherited, own, own, own)):
            with tempfile.TemporaryFile() as log:
                connected = _dial(address) or (_start(address, log) if address == own else None)
                if connected is None:
                    time.sleep(0.05 if address == own else 0)
                    continue
                connection = cls(connected, address)
                try:
                    connection._greet(address == around)
                    return connection
                except ConnectionError:
                    connection.close()
                    log.seek(0)
                    last_words = log.read(4096).decode(errors="replace").strip().rpartition("\n")[2]
                    reason = "gpuproc ended at its start" + (f" ({last_words})" if last_words else "")
                except BaseException:
                    connection.close()
                    raise
        raise WatcherError(reason)

    def _greet(self, under_report: bool) -> None:
        greeting = self.receive(wait=True) or {}
        self.under_report = under_report
        if not under_report:
            _permit(greeting["pid"])
            name = f"{greeting['pid']} {self._address}"
            self._announced = os.environ.get(_INHERITED) != name
            os.environ[_INHERITED] = name

    @property
    def is_open(self) -> bool:
        """False also in a forked child."""
        return self.socket.fileno() >= 0

    def send(self, message: dict[str, Any]) -> None:
        """Never waits. What the watcher does not take yet goes with the next message."""
        self._unsent += json.dumps(message).encode() + b"\n"
        with contextlib.suppress(BlockingIOError):
            self._unsent = self._unsent[self.socket.send(self._unsent, socket.MSG_NOSIGNAL) :]

    def receive(self, wait: bool) -> dict[str, Any] | None:
        """Returns the watcher's next message. Without wait, it is None if that has not come yet."""
        self.socket.settimeout(PATIENCE if wait else 0)
        try:
            if wait and self._unsent:
                self.socket.sendall(self._unsent, socket.MSG_NOSIGNAL)
                self._unsent = b""
            while b"\n" not in self._received:
                piece, files, _, _ = self.socket.recvmsg(1 << 16, socket.CMSG_SPACE(4), socket.MSG_CMSG_CLOEXEC)
                for _, _, data in files:
                    with open(struct.unpack("i", data)[0], "r+b", buffering=0) as shared:
                        self.counts = memoryview(mmap.mmap(shared.fileno(), 0)).cast("d")
                if not piece:
                    raise ConnectionResetError
                self._received += piece
        except BlockingIOError:
            return None
        except socket.timeout:
            raise WatcherError(f"gpuproc has not answered for {PATIENCE:.0f} s") from None
        finally:
            self.socket.settimeout(0)
        line, _, self._received = self._received.partition(b"\n")
        message: dict[str, Any] = json.loads(line)
        if "refusal" in message:
            raise WatcherError(message["refusal"])
        return message

    def close(self) -> None:
        if self._announced and self.is_open:
            os.environ.pop(_INHERITED, None)
            _permit(0)
        self.socket.close()
        _open.discard(self)


os.register_at_fork(after_in_child=_after_fork)
_permit_inherited()
