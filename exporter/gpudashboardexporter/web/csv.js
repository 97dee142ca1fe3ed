import { chosenGPU, processesOf, runsOn } from "./readings.js";
/** @import { Track } from "./track.js" */
/** @import { Store } from "./store.js" */
/** @import { Timeline } from "./timeline.js" */

/** These columns of a GPU are not its reading, so they have a value also when it has missed one. */
const beyondReading = ["age_s", "holder", "health", "health_reason", "findings"];
const leftOut = ["gpu", "advice", "jobs"];

/**
 * Quotes a text if it needs that, and keeps a spreadsheet from running it as a formula.
 * @param {string} text
 */
function cell(text) {
  const safe = (/^\s*[=+\-@]/.test(text) ? `'${text}` : text).replaceAll("\n", "; ");
  return /[",]/.test(safe) ? `"${safe.replaceAll('"', '""')}"` : safe;
}

/**
 * @param {Store} store
 * @param {Table} table
 * @param {Entity} e
 * @param {number} [gpu]
 */
function subjectOf(store, table, e, gpu) {
  if (table === "s") return ["host"];
  if (table === "g") return [e.kind, e.label, e.model && `(${e.model})`];
  if (table === "e") return [e.kind, e.label, e.model, e.address && `at ${e.address}`];
  return [e.kind, e.pid, e.label, gpu !== undefined && `on gpu ${store.entity(gpu).label}`];
}

/**
 * Returns the CSV columns of some tracks of one table.
 * @param {Store} store
 * @param {Table} table
 * @param {Track<any>[]} tracks
 * @param {number} [gpu] whose processes, for the table u
 */
function columnsOf(store, table, tracks, gpu) {
  /** A PID can be used again, and an index can go to another GPU. @type {Map<string, number>} */
  const namesakes = new Map();
  return tracks.flatMap((track) => {
    const subject = subjectOf(store, table, store.entity(track.id), gpu).filter(Boolean).join(" ");
    const count = (namesakes.get(subject) ?? 0) + 1;
    namesakes.set(subject, count);
    const age = store.table("g").get(gpu ?? track.id)?.column("age_s");
    const names = /** @type {Columns[Table][]} */ (track.names.filter((name) => !leftOut.includes(name)));
    return names.map((name) => {
      const at = track.column(name);
      const isWord = store.settings.texts.includes(name) || name in store.settings.dictionaries;
      const ageAt = age && !beyondReading.includes(name) ? age : () => 0;
      return {
        title: `${subject}${count > 1 ? ` #${count}` : ""} ${name}`,
        /** @param {number} frame */
        at(frame) {
          if (Number.isNaN(at(frame)) || ageAt(frame) > 0) return "";
          return isWord ? cell(store.word(name, at(frame)) ?? "") : at(frame);
        },
      };
    });
  });
}

/**
 * Returns what is in view, with a row per frame and a column per series.
 * @param {Timeline} timeline
 */
function toCSV(timeline) {
  const { store, frames, range: [from, to] } = timeline;
  const [first, last] = frames;
  const chosen = chosenGPU(timeline)?.tracks;
  const gpus = chosen ?? store.tracks("g", frames);
  const engines = store.tracks("e", frames).filter((engine) => !chosen || chosen.some((gpu) => runsOn(store, engine, gpu, frames)));
  const columns = [
    ...columnsOf(store, "s", store.tracks("s", frames)), ...columnsOf(store, "g", gpus), ...columnsOf(store, "e", engines),
    ...gpus.flatMap((gpu) => columnsOf(store, "u", store.tracks("u", frames, gpu.id), gpu.id)),
    ...columnsOf(store, "p", processesOf(store, frames, chosen)), ...columnsOf(store, "n", store.tracks("n", frames)),
  ];
  const lines = [["timestamp", ...columns.map((c) => cell(c.title))].join()];
  for (let frame = first; frame <= last; frame++) {
    if (store.time(frame) < from || store.time(frame) > to) continue;
    lines.push([(store.time(frame) / 1000).toFixed(3), ...columns.map((c) => c.at(frame))].join());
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
