// What the WebSocket sends. internal/analysis/history writes it.

/** A subject's id, then its cells. null was not measured. */
type Row = [number, ...(number | null)[]];

interface Frame {
  /** Milliseconds since 1970. */
  t: number;
  /** GPUs: utilization %, Real Utilization %, class, memory used and total in MiB, PCIe in and out in KiB/s, W, °C. */
  g: Row[];
  /** Processes: % of a core, resident MiB, KiB/s read and written on storage, and in all calls. */
  p: Row[];
  /** A process on a GPU: the GPU's id, MiB, utilization %. */
  u: Row[];
  /** Process names: % of the machine. */
  n: Row[];
  /** Engines: output tokens/s, running, waiting, KV cache %, mean ms to the first token. */
  e: Row[];
  /** The host: CPU %, MiB used, KiB/s received and sent, and read and written. */
  s: Row[];
}

interface Subject {
  id: number;
  kind: "gpu" | "process" | "name" | "engine";
  ordinal: number;
  key: string;
  label: string;
  model?: string;
  holder?: string;
  health?: string;
  user?: string;
  pid?: number;
  serverPid?: number;
  started?: number;
}

interface Update {
  frames: Frame[];
  subjects: Subject[];
  reset?: boolean;
  more?: boolean;
}

interface Hello {
  host: string;
  window: number;
  topN: number;
  classes: { name: string; label: string; bottleneck: string }[];
}
