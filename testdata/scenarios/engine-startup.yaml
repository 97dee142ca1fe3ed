# vLLM starting up: imports, reading the weights, the copy to the GPU, compiling,
# the KV cache, and then serving. It starts over after a minute and a half.
gpus: [h100]
jobs:
  - command: [python3, /opt/venv/bin/vllm, serve, sim/chat-8b, --port, PORT, --api-key, abc123]
    serves: sim/chat-8b
    start: 2s
    then: restart
    phases:
      - {for: 4s, cpu: 0.5, read: 6}
      - {for: 86s, cpu: 0.03}
    children:
      - command: [python3, -c, from multiprocessing.spawn import spawn_main]
        title: VLLM::EngineCore
        start: 4s
        phases:
          - {for: 3s, cpu: 0.5, read: 6}
          - {for: 7s, cpu: 0.15, read: 96, vram: 520}
          - {for: 4s, cpu: 0.2, vram: 16400, ramp: true, utilization: 35, sm: 2, dram: 4, pcie_rx: 3970, noise: 0.1}
          - {for: 8s, cpu: 0.6, write: 2, vram: 17600, ramp: true, utilization: 14, sm: 9, tensor: 2, dram: 3, noise: 0.3}
          - {for: 1s, cpu: 0.1, vram: 72900, ramp: true, utilization: 60, sm: 35, dram: 55}
          - {for: 3s, cpu: 0.3, vram: 73400, ramp: true, utilization: 70, sm: 55, tensor: 22, dram: 30, noise: 0.1}
          - {cpu: 0.1, vram: 73400, utilization: 96, sm: 44, tensor: 11, dram: 68, pcie_rx: 45, pcie_tx: 18, noise: 0.08,
             serving: {tokens: 2400, waiting: 3, kv_cache: 41}}
