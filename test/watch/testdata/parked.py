"""Parks threads in frames of many kinds, and prints where they are as Python itself sees it."""
import json
import os
import sys
import threading
import time
import traceback


def générateur():
    yield (
        1,
        park(api_key="hunter2hunter2"),
    )


def park(api_key):
    time.sleep(600)


class Model:
    def __init__(self):
        for _ in générateur():
            pass


def 函数(depth):
    return 函数(depth - 1) if depth else [Model() for _ in range(1)]


def far():
    """Its code has a jump of more lines than one entry of a line table holds."""
    exec(compile("def jump():\n    x = 1\n" + "\n" * 700 + "    park(x)\njump()", "made.py", "exec"), {"park": park})


def spin():
    while True:
        pass


def stacks():
    return [
        [f"{f.filename}:{f.name}:{f.lineno}" for f in traceback.extract_stack(frame)]
        for ident, frame in sys._current_frames().items()
        if ident != threading.get_ident()
    ]


def tell():
    while sum(":park:18" in stack[-1] for stack in stacks()) < 3:
        time.sleep(0.01)
    os.write(1, (json.dumps(stacks()) + "\n").encode())


if sys.argv[1:] == ["spin"]:
    print("spinning", flush=True)
    spin()
threading.Thread(target=函数, args=[40]).start()
threading.Thread(target=far).start()
threading.Thread(target=tell).start()
park(None)
