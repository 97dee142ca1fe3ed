"""Uses of gpuproc.watch() on a simulated GPU. The argument names one, and what it returns is printed as JSON."""

import json
import os
import pickle
import signal
import subprocess
import sys
import time
from pathlib import Path

import gpuproc
import simgpu


def train(run: gpuproc.Run, steps: int, pause: float = 0) -> None:
    for step in range(steps):
        time.sleep(pause)  # the slow line
        simgpu.launch("transformer", 0.05)
        simgpu.synchronize()
        run.step(tokens=1000 if step == 0 else 100)


def watchers() -> list[int]:
    """Returns the running watchers of this simulated host."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            if b"--guests" in (process / "cmdline").read_bytes() and os.environb[b"GPUSIM_STATE"] in (process / "environ").read_bytes():
                found.append(int(process.name))
        except OSError:
            pass
    return found


def outcome(run: gpuproc.Run, **more: object) -> dict[str, object]:
    return {"report": run.report, "text": str(run), "page": run._repr_html_(), **more}


def stages() -> object:
    simgpu.hold(1000)
    time.sleep(1)
    with gpuproc.watch(price=3600) as run:
        run.stage("train")
        train(run, 20, pause=0.2)
        run.stage("eval\nsteps 999")
        train(run, 10)
        seen = watchers()
    modules = sorted({"torch", "lightning", "transformers", "IPython", "numpy"} & set(sys.modules))
    return outcome(run, watchers=seen, modules=modules)


def brief() -> object:
    simgpu.hold(1000)
    with gpuproc.watch() as run:
        run.step()
    return outcome(run)


def unwatched() -> object:
    for _ in range(2):
        with gpuproc.watch() as run:
            run.stage("train")
            run.step(tokens=7)
    return outcome(run)


def watcher_dies() -> object:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    simgpu.hold(1000)
    with gpuproc.watch() as run:
        os.kill(watchers()[0], signal.SIGKILL)
        train(run, 20)
    return outcome(run)


def watcher_stalls() -> object:
    with gpuproc.watch() as run:
        [watcher] = watchers()
        os.kill(watcher, signal.SIGSTOP)
        for _ in range(100_000):
            run.step(tokens=2)
        os.kill(watcher, signal.SIGCONT)
        simgpu.hold(1000)
        train(run, 30)
    return outcome(run)


def raises() -> object:
    simgpu.hold(1000)
    try:
        with gpuproc.watch() as run:
            train(run, 30)
            run.step(tokens=float("nan"))
            raise KeyboardInterrupt("the job's own")
    except KeyboardInterrupt as error:
        return outcome(run, error=str(error))
    return None


def forks() -> object:
    with gpuproc.watch() as run:
        copy = pickle.dumps(run)
        if os.fork() == 0:
            run.step()  # not the child's to count
            run.__exit__()
            simgpu.hold(1000)
            with gpuproc.watch() as inner:
                train(inner, 30)
                count = len(watchers())
            os._exit(count if inner.report else 99)
        count = os.waitstatus_to_exitcode(os.wait()[1])
        try:
            os.waitpid(-1, os.WNOHANG)
            children = True
        except ChildProcessError:
            children = False
    pickle.loads(copy).step()
    return outcome(run, count=count, children=children)


def is_killed() -> object:
    with gpuproc.watch():
        print(json.dumps({"watchers": watchers()}), flush=True)
        if os.fork() == 0:
            sys.stdin.read()
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    return None


def rank() -> object:
    gpu = int(os.environ["LOCAL_RANK"])
    simgpu.hold(1000, gpu)

    def barrier() -> None:
        simgpu.launch("collective", 0, peers=[0, 1])
        simgpu.synchronize()

    with gpuproc.watch() as run:
        barrier()
        run.stage("train")
        train(run, 40)
        seen = watchers()
        barrier()
        time.sleep(1)
    return outcome(run, watchers=seen)


def ranks() -> object:
    env = {**os.environ, "MASTER_ADDR": "localhost", "MASTER_PORT": str(os.getpid()), "WORLD_SIZE": "2"}
    started = [
        subprocess.Popen([sys.executable, __file__, "rank"], env={**env, "RANK": n, "LOCAL_RANK": n}, stdout=subprocess.PIPE) for n in "01"
    ]
    outputs = [process.communicate()[0] for process in started]
    return json.loads(outputs[0])


def step_cost() -> object:
    seconds = {}
    with gpuproc.watch() as run:
        for name, steps, pause in (("flood", 200_000, 0), ("paced", 2000, 0.001)):
            spent = 0.0
            for _ in range(steps):
                if pause:
                    time.sleep(pause)
                began = time.perf_counter()
                run.step(tokens=4096)
                spent += time.perf_counter() - began
            seconds[name] = spent / steps
            time.sleep(0.5)
    return outcome(run, seconds=seconds)


print(json.dumps(globals()[sys.argv[1]]()))
