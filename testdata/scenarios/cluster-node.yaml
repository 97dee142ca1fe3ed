# A node of eight: the demo's four, a healthy two-GPU training run, a CFD solver, and a busy loop on a hot card.
include: [demo.yaml]
gpus: [h100, h100, h100, h100]
slurm:
  - {id: 4377, user: sim-llm, gpus: [0, 1]}
  - {id: 4380, user: sim-cfd, gpus: [2]}
  - {id: 4391, user: sim-rl, gpus: [3]}
jobs:
  - &rank
    command: [python3, pretrain.py]
    env: [SLURM_JOB_ID=4377, SLURM_STEP_ID=0]
    then: loop
    phases:
      - {for: 9s, cpu: 0.02, vram: 76100, utilization: 100, sm: 91, tensor: 66, dram: 44, pcie_rx: 210, pcie_tx: 30, nvlink: 41000, noise: 0.05}
      - {for: 1500ms, cpu: 0.05, write: 20, vram: 76100, utilization: 45, sm: 4, dram: 6, pcie_tx: 9000, noise: 0.1}
  - {<<: *rank, gpu: 1}
  - command: [solver]
    env: [SLURM_JOB_ID=4380, SLURM_STEP_ID=0]
    gpu: 2
    phases:
      - {cpu: 0.01, vram: 22500, utilization: 100, sm: 84, fp64: 57, dram: 62, pcie_rx: 12, pcie_tx: 9, noise: 0.07}
  - command: [python3, rollout.py]
    env: [SLURM_JOB_ID=4391, SLURM_STEP_ID=0]
    gpu: 3
    phases:
      - {cpu: 0.05, vram: 6100, utilization: 99, sm: 9, tensor: 1, dram: 3, pcie_rx: 60, pcie_tx: 55, noise: 0.3}
faults:
  - {at: 0s, gpu: 3, celsius: 96}
