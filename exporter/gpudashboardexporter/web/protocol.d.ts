// What the WebSocket sends. internal/analysis/history writes it.

/** An entity's id, then its cells. null was not measured. */
type Row = [number, ...(number | null)[]];

/** The columns of each table. Hello.columns gives their order, and a test holds these names to the server's. */
interface Columns {
  /** GPUs. */
  g: "util_pct" | "real_util_pct" | "class" | "vram_mib" | "vram_total_mib" | "pcie_rx_kib_s" | "pcie_tx_kib_s"
    | "power_w" | "temp_c" | "bottleneck";
  /** Processes. Their CPU is in percent of one core; disk is storage, and io all read and write calls. */
  p: "cpu_pct" | "ram_mib" | "disk_read_kib_s" | "disk_write_kib_s" | "io_read_kib_s" | "io_write_kib_s";
  /** A process on the GPU whose id is in the column gpu. */
  u: "gpu" | "vram_mib" | "util_pct";
  /** Process names. Their CPU is in percent of the machine. */
  n: "cpu_pct";
  /** Engines. */
  e: "output_tokens_s" | "running" | "waiting" | "kv_cache_pct" | "first_token_ms";
  /** The host. */
  s: "cpu_pct" | "ram_mib" | "net_rx_kib_s" | "net_tx_kib_s" | "disk_read_kib_s" | "disk_write_kib_s";
}

type Table = keyof Columns;

interface Frame extends Record<Table, Row[]> {
  /** Milliseconds since 1970. */
  t: number;
  /** Collections are missing before this one. */
  gap?: boolean;
}

interface Entity {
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
  subjects: Entity[];
  reset?: boolean;
  more?: boolean;
  /** After how many milliseconds without a frame the data is stale. */
  overdue?: number;
}

interface Hello {
  host: string;
  window: number;
  topN: number;
  classes: { name: string; label: string; bottleneck: string }[];
  columns: Partial<Record<Table, string[]>>;
  /** The words that the numbers of some columns stand for. */
  dictionaries: Partial<Record<string, string[]>>;
}
