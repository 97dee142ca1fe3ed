// What the WebSocket sends. stream.go and internal/analysis/history write it.

/** An entity's id, then its cells. null was not measured. */
type Row = [number, ...(number | null)[]];

/** The columns of each table. Hello.columns gives their order, and a test holds these names to the server's. */
interface Columns {
  /** GPUs. A reading's age is above 0 when it stands in for one that the GPU has missed. Findings and advice are lines,
   * and each line of jobs is a Verdict as JSON. */
  g: "util_pct" | "real_util_pct" | "class" | "vram_mib" | "vram_total_mib" | "pcie_rx_kib_s" | "pcie_tx_kib_s"
    | "power_w" | "temp_c" | "bottleneck" | "flop_estimate_pct" | "age_s" | "holder" | "health" | "health_reason" | "findings" | "advice"
    | "jobs" | "fan_pct";
  /** Processes. Their CPU is in percent of one core; disk is storage, and io all read and write calls. */
  p: "cpu_pct" | "ram_mib" | "disk_read_kib_s" | "disk_write_kib_s" | "io_read_kib_s" | "io_write_kib_s" | "title";
  /** A process on the GPU whose id is in the column gpu. */
  u: "gpu" | "vram_mib" | "util_pct";
  /** Process names. Their CPU is in percent of the machine. */
  n: "cpu_pct";
  /** Engines. */
  e: "output_tokens_s" | "running" | "waiting" | "kv_cache_pct" | "first_token_ms" | "state";
  /** The host. Its problems are lines. */
  s: "cpu_pct" | "ram_mib" | "net_rx_kib_s" | "net_tx_kib_s" | "disk_read_kib_s" | "disk_write_kib_s" | "ram_total_mib" | "problems";
}

type Table = keyof Columns;

/** A series by the number of a frame. NaN was not measured. */
type Column = (frame: number) => number;

interface Frame extends Record<Table, Row[]> {
  /** Milliseconds since 1970. */
  t: number;
  /** Collections are missing before this one. */
  gap?: boolean;
}

/** It holds only what lasts. */
interface Entity {
  id: number;
  kind: "gpu" | "process" | "name" | "engine" | "text";
  ordinal: number;
  /** That of a text is the text. */
  key: string;
  label: string;
  model?: string;
  holder?: string;
  rank?: string;
  address?: string;
  user?: string;
  pid?: number;
  serverPid?: number;
  started?: number;
}

interface Update {
  /** In the order of time. */
  frames: Frame[];
  subjects: Entity[];
  /** Drop all that came before. */
  reset?: boolean;
  /** These frames lie before all others so far. */
  earlier?: boolean;
  /** Some of the history has yet to come. */
  more?: boolean;
  /** How many milliseconds ago the newest frame came, and the age from which the data is stale. */
  age?: number;
  overdue?: number;
}

interface Hello {
  host: string;
  /** A page that has chosen none of several hosts gets tiles, and no frames. */
  hosts: number;
  tiles?: Tile[];
  /** lag is the most milliseconds that a reading waits to be fetched. */
  source: { name?: string; recorded?: boolean; ended?: boolean; lag?: number };
  /** What is wrong with the dashboard or its source at present. */
  trouble?: string[];
  /** The source cannot be reached, so all is stale. */
  down?: boolean;
  window: number;
  topN: number;
  classes: { name: string; label: string; bottleneck: string }[];
  columns: Partial<Record<Table, string[]>>;
  /** The words that the numbers of some columns stand for. */
  dictionaries: Partial<Record<string, string[]>>;
  /** The columns whose numbers are the ids of texts. 0 is the empty text. */
  texts: string[];
}

/** The judge's verdict on a job's last hour. */
interface Verdict {
  name: string;
  cause: string;
  brief: string;
  advice?: string;
  culprit?: { host?: string; gpu?: number; rank?: number };
  /** Percentages by part. */
  budget: Partial<Record<string, number>>;
}

/** The present of one host of several. */
interface Tile {
  host: string;
  /** Milliseconds, if they are too many. */
  silence?: number;
  simulated?: boolean;
  problems?: string[];
  /** Its only problems are GPUs that are held at rest. */
  minor?: boolean;
  gpus: TileGPU[];
}

interface TileGPU {
  label: string;
  /** Its MIG instances stand for it. */
  partitioned?: boolean;
  holder?: string;
  utilization?: number;
  real?: number;
  bottleneck?: string;
  health?: string;
  reason?: string;
  findings?: string;
}
