# A job that holds a GPU and never starts a process on it.
gpus: [h100]
slurm:
  - {id: 4100, user: sim-idle, gpus: [0]}
