# Two jobs time-slice one GPU, and a third process comes and goes.
gpus: [h100]
slurm:
  - {id: 4310, user: sim-tune, gpus: [0]}
  - {id: 4311, user: sim-notebook, gpus: [0]}
jobs:
  - command: [python3, finetune.py]
    env: [SLURM_JOB_ID=4310, SLURM_STEP_ID=0]
    phases:
      - {cpu: 0.05, vram: 41000, utilization: 72, sm: 61, tensor: 34, dram: 29, pcie_rx: 310, pcie_tx: 25, noise: 0.06}
  - command: [python3, -m, ipykernel_launcher]
    env: [SLURM_JOB_ID=4311, SLURM_STEP_ID=0]
    phases:
      - {cpu: 0.01, vram: 9200, utilization: 18, sm: 7, dram: 4, pcie_rx: 20, pcie_tx: 5, noise: 0.2}
    children:
      - command: [python3, evaluate.py]
        start: 12s
        then: restart
        phases:
          - {for: 3s, cpu: 0.1, read: 8, vram: 14000, utilization: 10, sm: 8, tensor: 5, dram: 4}
