// What each chart shows. The numbers of columns are those of protocol.d.ts.
import { Chart, topSeries } from "./chart.js";
import { add, find, write } from "./dom.js";
import { joined, percent, plain, rate, size } from "./format.js";
import { colour, colourOf, colourOfBottleneck } from "./theme.js";
/** @import { Content } from "./chart.js" */
/** @import { Mark, Series } from "./plot.js" */
/** @import { Store, Track } from "./store.js" */
/** @import { Timeline } from "./timeline.js" */

/** @typedef {(frame: number) => number} Column */

/**
 * @param {Store} store
 * @param {string} table
 * @param {number} id
 * @param {number} column
 * @returns {Column}
 */
export const columnOf = (store, table, id, column) => store.table(table).get(id)?.column(column) ?? (() => NaN);

/**
 * @param {Track} track
 * @param {number} first of two columns
 * @returns {Column}
 */
function sumOf(track, first) {
  const [a, b] = [track.column(first), track.column(first + 1)];
  return (frame) => a(frame) + b(frame);
}

/**
 * Stacks a table's subjects.
 * @param {Timeline} timeline
 * @param {string} table
 * @param {(track: Track) => Column} values
 * @param {Column} measured has a value in the frames that were measured
 * @returns {Content}
 */
function stack(timeline, table, values, measured) {
  const { store, frames } = timeline;
  const tracks = [...store.table(table).values()].filter((t) => t.last >= frames[0] && t.first <= frames[1]);
  const all = tracks.map((track) => {
    const { label, pid } = store.subject(track.id);
    return { label: pid ? `${label} ${pid}` : label, colour: colourOf(store.subject(track.id)), at: values(track) };
  });
  return {
    series: topSeries(all, store.settings.topN, frames, table === "n"),
    stacked: (frame) => !Number.isNaN(measured(frame)),
    marks: table === "n" ? [] : tracks.flatMap((track) => marksOf(store, track.id)),
  };
}

/**
 * A process that is missing after a gap may have exited at any time, so it gets no mark.
 * @param {Store} store
 * @param {number} id
 * @returns {Mark[]}
 */
export function marksOf(store, id) {
  const { started } = store.subject(id);
  const after = (store.table("p").get(id)?.last ?? NaN) + 1;
  const marks = started ? [{ time: started, colour: colourOf(store.subject(id)), exit: false }] : [];
  if (!Number.isNaN(columnOf(store, "s", 0, 0)(after))) marks.push({ time: store.time(after), colour: colourOf(store.subject(id)), exit: true });
  return marks;
}

/**
 * @param {string} label
 * @param {string} ink
 * @param {Column} at
 * @returns {Series}
 */
const line = (label, ink, at, filled = false) => ({ label, colour: colour(ink), at, filled });

export class HostPanel {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    const [parent, allIO] = [find("#system .charts"), find("#all-io")];
    /** @param {number} column */
    const host = (column) => columnOf(timeline.store, "s", 0, column);
    const diskColumn = () => (allIO.matches(":checked") ? 4 : 2);
    allIO.addEventListener("change", timeline.changed);
    this.charts = [
      new Chart(parent, timeline, "CPU by process name, of the whole machine", percent, () => ({ ...stack(timeline, "n", (t) => t.column(0), host(0)), top: 100 })),
      new Chart(parent, timeline, "Disk per process, read and written", rate, () => stack(timeline, "p", (t) => sumOf(t, diskColumn()), host(0))),
      new Chart(parent, timeline, "CPU per process, of one core", percent, () => stack(timeline, "p", (t) => t.column(0), host(0))),
      new Chart(parent, timeline, "Network and disks", rate, () => ({
        series: [line("Received", "blue", host(2), true), line("Sent", "violet", host(3)), line("Read", "green", host(4)), line("Written", "orange", host(5))],
      })),
    ];
    this.update = () => write(find("#totals"), `CPU ${percent(host(0)(timeline.frame))} · RAM ${size(host(1)(timeline.frame))}`);
  }
}

export class GPUPanel {
  /**
   * @param {Timeline} timeline
   * @param {number} id
   */
  constructor(timeline, id) {
    this.timeline = timeline;
    this.id = id;
    this.section = add(find("#gpus"), "section");
    const heading = add(this.section, "div", "heading");
    this.title = add(heading, "h2");
    this.health = add(heading, "span", "badge bad");
    this.detail = add(heading, "span", "detail");
    this.engine = add(heading, "span", "engine");
    const parent = add(this.section, "div", "charts");
    /** @param {number} column */
    const gpu = (column) => columnOf(timeline.store, "g", id, column);
    this.charts = [
      new Chart(parent, timeline, "VRAM by process", size, () => this.#memory(gpu(2), gpu(3), gpu(4))),
      new Chart(parent, timeline, "Utilization and Real Utilization", percent, () => {
        const [classAt, classes] = [gpu(2), timeline.store.settings.classes.map((c) => ({ label: c.label, colour: colourOfBottleneck(c.bottleneck) }))];
        return { top: 100, series: [line("Utilization", "grey", gpu(0), true), line("Real", "green", gpu(1), true)], band: (frame) => classes[classAt(frame)] };
      }),
      new Chart(parent, timeline, "PCIe", rate, () => ({ series: [line("To the GPU", "violet", gpu(5), true), line("From it", "blue", gpu(6))] })),
      new Chart(parent, timeline, "Power and temperature", plain(" W"), () => ({
        series: [line("Power", "orange", gpu(7), true), { ...line("Temperature", "red", gpu(8)), format: plain(" °C") }],
      })),
    ];
  }

  /**
   * @param {Column} present
   * @param {Column} used
   * @param {Column} total
   * @returns {Content}
   */
  #memory(present, used, total) {
    const content = stack(this.timeline, `u${this.id}`, (t) => t.column(0), present);
    const top = total(this.timeline.store.table("g").get(this.id)?.last ?? -1);
    // Without any process, as on a remote exporter, the GPU's own figure is all there is.
    if (content.series.length === 0 && used(this.timeline.frames[1]) > 0) content.series = [line("No known process", "grey", used)];
    return { ...content, top };
  }

  update() {
    const { store, frame } = this.timeline;
    const gpu = store.subject(this.id);
    write(this.title, `GPU ${gpu.label}`);
    write(this.health, gpu.health?.replaceAll("_", " ") ?? "");
    write(this.detail, joined(gpu.model, gpu.holder));
    const servers = [...store.table(`u${this.id}`).values()].filter((t) => t.last >= frame).map((t) => store.subject(t.id).serverPid);
    const engines = [...store.table("e").values()].filter((t) => t.first <= frame && t.last >= frame && servers.includes(store.subject(t.id).serverPid ?? -1));
    write(this.engine, engines.map((track) => describeEngine(store.subject(track.id), (column) => track.column(column)(frame))).join("; "));
  }
}

/**
 * @param {Subject} engine
 * @param {(column: number) => number} value
 */
function describeEngine(engine, value) {
  const count = plain("");
  if (engine.health !== "up" && Number.isNaN(value(1))) return joined(engine.label, engine.model, engine.health);
  return joined(engine.label, engine.model, `${count(value(0))} tokens/s`, `queue ${count(value(2))}`, `KV cache ${percent(value(3))}`, `first token ${plain(" ms")(value(4))}`);
}
