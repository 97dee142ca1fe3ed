"""Runs its arguments as cells in a Jupyter kernel, and prints each cell's outputs as JSON."""

import json
import sys

from jupyter_client.manager import KernelManager

manager = KernelManager(transport="ipc")
manager.start_kernel()
client = manager.blocking_client()
cells = []
try:
    client.start_channels()
    client.wait_for_ready(timeout=120)
    for cell in sys.argv[1:]:
        messages = []
        client.execute_interactive(cell, output_hook=messages.append, timeout=120)
        cells.append({message["msg_type"]: message["content"] for message in messages})
finally:
    client.stop_channels()
    manager.shutdown_kernel(now=True)
print(json.dumps(cells))
