# A training run that waits for its data loader: a short step, then a long wait
# while two workers read and decode the next batch.
gpus: [h100]
slurm:
  - {id: 4242, user: sim-train, gpus: [0]}
jobs:
  - command: [python3, train.py, --epochs, "90"]
    env: [SLURM_JOB_ID=4242, SLURM_STEP_ID=0]
    then: loop
    phases:
      - {for: 6s, cpu: 0.03, vram: 31200, utilization: 12, sm: 6, dram: 3, pcie_rx: 2400, pcie_tx: 40, noise: 0.3}
      - {for: 2s, cpu: 0.1, vram: 38400, utilization: 98, sm: 82, tensor: 58, dram: 41, pcie_rx: 120, pcie_tx: 40, noise: 0.04}
    children:
      - &loader
        command: [python3, -c, from multiprocessing.spawn import spawn_main]
        then: loop
        phases:
          - {for: 6s, cpu: 0.2, read: 16}
          - {for: 2s, cpu: 0.02}
      - *loader
