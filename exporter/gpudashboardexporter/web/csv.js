/** @import { Timeline } from "./timeline.js" */

/** The names of each table's columns. @type {Record<string, string[]>} */
const names = {
  s: ["cpu_pct", "ram_mib", "net_rx_kib_s", "net_tx_kib_s", "disk_read_kib_s", "disk_write_kib_s"],
  g: ["util_pct", "real_util_pct", "class", "vram_mib", "vram_total_mib", "pcie_rx_kib_s", "pcie_tx_kib_s", "power_w", "temp_c"],
  e: ["output_tokens_s", "running", "waiting", "kv_cache_pct", "first_token_ms"],
  u: ["vram_mib", "util_pct"],
  p: ["cpu_pct", "ram_mib", "disk_read_kib_s", "disk_write_kib_s", "io_read_kib_s", "io_write_kib_s"],
  n: ["cpu_pct"],
};

/**
 * Returns what is in view, with a row per frame and a column per series. Each
 * title starts with a word of ours, so no spreadsheet takes one for a formula.
 * @param {Timeline} timeline
 */
export function toCSV({ store, frames: [first, last] }) {
  const columns = Object.keys(names).flatMap((kind) => [...store.tables].filter(([name]) => name[0] === kind).flatMap(([name, table]) =>
    [...table.values()].filter((t) => t.last >= first && t.first <= last).flatMap((track) => {
      const s = store.subject(track.id);
      const words = kind === "s" ? ["host"] : [s.kind, s.pid, s.label, kind === "g" && `(${s.model})`, kind === "u" && `on gpu ${store.subject(Number(name.slice(1))).label}`];
      return names[kind].map((column, i) => ({ title: [...words, column].filter(Boolean).join(" "), at: track.column(i), isClass: column === "class" }));
    })));
  const lines = [["timestamp", ...columns.map((c) => `"${c.title.replaceAll('"', '""')}"`)].join()];
  for (let frame = first; frame <= last; frame++) {
    const cells = columns.map(({ at, isClass }) => (Number.isNaN(at(frame)) ? "" : isClass ? store.settings.classes[at(frame)]?.name : at(frame)));
    lines.push([(store.time(frame) / 1000).toFixed(3), ...cells].join());
  }
  return `${lines.join("\n")}\n`;
}

/** @param {Timeline} timeline */
export function download(timeline) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([toCSV(timeline)], { type: "text/csv" }));
  link.download = `gpuproc-${new Date(timeline.range[1]).toISOString().replace(/[-:]|\..*/g, "")}Z.csv`;
  link.click();
  URL.revokeObjectURL(link.href);
}
