# One host with a GPU for each of the other scenarios.
include: [starved-training.yaml, engine-startup.yaml, shared-gpu.yaml, idle.yaml]
