/** @import { Store } from "./store.js" */
/** @import { Timeline } from "./timeline.js" */

/**
 * Returns the CSV columns of one table's entities that show in some frames.
 * @param {Store} store
 * @param {number[]} frames the first and the last
 * @param {Table} table
 * @param {number} [gpu] whose processes, for the table u
 */
function columnsOf(store, [first, last], table, gpu) {
  const tracks = [...store.table(table, gpu).values()].filter((t) => t.last >= first && t.first <= last);
  return tracks.flatMap((track) => {
    const e = store.entity(track.id);
    const place = gpu !== undefined && `on gpu ${store.entity(gpu).label}`;
    const words = table === "s" ? ["host"] : [e.kind, e.pid, e.label, table === "g" && `(${e.model})`, place];
    const names = /** @type {Columns[Table][]} */ (track.names.filter((name) => name !== "gpu"));
    return names.map((name) => ({
      title: [...words, name].filter(Boolean).join(" "),
      at: track.column(name),
      dictionary: store.settings.dictionaries[name],
    }));
  });
}

/**
 * Returns what is in view, with a row per frame and a column per series. Each
 * title starts with a word of ours, so no spreadsheet takes one for a formula.
 * @param {Timeline} timeline
 */
export function toCSV({ store, frames }) {
  const [first, last] = frames;
  const columns = [
    .../** @type {const} */ (["s", "g", "e"]).flatMap((table) => columnsOf(store, frames, table)),
    ...[...store.table("g").keys()].flatMap((gpu) => columnsOf(store, frames, "u", gpu)),
    .../** @type {const} */ (["p", "n"]).flatMap((table) => columnsOf(store, frames, table)),
  ];
  const lines = [["timestamp", ...columns.map((c) => `"${c.title.replaceAll('"', '""')}"`)].join()];
  for (let frame = first; frame <= last; frame++) {
    const cells = columns.map(({ at, dictionary }) => (Number.isNaN(at(frame)) ? "" : dictionary?.[at(frame)] ?? at(frame)));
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
