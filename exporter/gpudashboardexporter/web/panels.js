// What each chart shows.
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
 * @template {Table} T
 * @param {Store} store
 * @param {T} table
 * @param {number} id
 * @param {Columns[T]} column
 * @returns {Column}
 */
export const columnOf = (store, table, id, column) => store.table(table).get(id)?.column(column) ?? (() => NaN);

/**
 * A process's reads and writes together.
 * @param {Track<"p">} track
 * @param {"disk" | "io"} kind
 * @returns {Column}
 */
function trafficOf(track, kind) {
  const [read, written] = [track.column(`${kind}_read_kib_s`), track.column(`${kind}_write_kib_s`)];
  return (frame) => read(frame) + written(frame);
}

/**
 * Stacks a table's entities.
 * @template {Table} T
 * @param {Timeline} timeline
 * @param {Map<number, Track<T>>} table
 * @param {(track: Track<T>) => Column} values
 * @param {Column} measured has a value in the frames that were measured
 * @returns {Content}
 */
function stack(timeline, table, values, measured) {
  const { store, frames } = timeline;
  const byName = table === store.table("n");
  const tracks = [...table.values()].filter((t) => t.last >= frames[0] && t.first <= frames[1]);
  const all = tracks.map((track) => {
    const { label, pid } = store.entity(track.id);
    return { label: pid ? `${label} ${pid}` : label, colour: colourOf(store.entity(track.id)), at: values(track) };
  });
  return {
    series: topSeries(all, store.settings.topN, frames, byName),
    stacked: (frame) => !Number.isNaN(measured(frame)),
    marks: byName ? [] : tracks.flatMap((track) => marksOf(store, track.id)),
  };
}

/**
 * A process that is missing after a gap may have exited at any time, so it gets no mark.
 * @param {Store} store
 * @param {number} id
 * @returns {Mark[]}
 */
export function marksOf(store, id) {
  const { started } = store.entity(id);
  const after = (store.table("p").get(id)?.last ?? NaN) + 1;
  const marks = started ? [{ time: started, colour: colourOf(store.entity(id)), exit: false }] : [];
  const measured = !Number.isNaN(columnOf(store, "s", 0, "cpu_pct")(after));
  if (measured) marks.push({ time: store.time(after), colour: colourOf(store.entity(id)), exit: true });
  return marks;
}

/**
 * @param {string} label
 * @param {string} ink
 * @param {Column} at
 * @returns {Series}
 */
const line = (label, ink, at, filled = false) => ({ label, colour: colour(ink), at, filled });

/**
 * The class of each frame. A bottleneck other than the class's usual one is named too.
 * @param {Hello} settings
 * @param {Column} classAt
 * @param {Column} bottleneckAt
 * @returns {Content["band"]}
 */
function workloadBand({ classes, dictionaries }, classAt, bottleneckAt) {
  const bottlenecks = dictionaries.bottleneck ?? [];
  const bands = (dictionaries.class ?? []).map((name) => {
    const { label = name, bottleneck: usual = "" } = classes.find((c) => c.name === name) ?? {};
    const plainBand = { label, colour: colourOfBottleneck(usual) };
    const others = bottlenecks.map((b) => (b === usual ? plainBand : { label: `${label}, ${b}-bound`, colour: colourOfBottleneck(b) }));
    return { plainBand, others };
  });
  return (frame) => {
    const band = bands[classAt(frame)];
    return band?.others[bottleneckAt(frame)] ?? band?.plainBand;
  };
}

export class HostPanel {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    const [parent, allIO] = [find("#system .charts"), find("#all-io")];
    const { store } = timeline;
    /** @param {Columns["s"]} column */
    const host = (column) => columnOf(store, "s", 0, column);
    allIO.addEventListener("change", timeline.changed);
    this.charts = [
      new Chart(parent, timeline, "CPU by process name, of the whole machine", percent, () => ({
        ...stack(timeline, store.table("n"), (t) => t.column("cpu_pct"), host("cpu_pct")),
        top: 100,
      })),
      new Chart(parent, timeline, "Disk per process, read and written", rate, () =>
        stack(timeline, store.table("p"), (t) => trafficOf(t, allIO.matches(":checked") ? "io" : "disk"), host("cpu_pct"))),
      new Chart(parent, timeline, "CPU per process, of one core", percent, () =>
        stack(timeline, store.table("p"), (t) => t.column("cpu_pct"), host("cpu_pct"))),
      new Chart(parent, timeline, "Network and disks", rate, () => ({
        series: [
          line("Received", "blue", host("net_rx_kib_s"), true), line("Sent", "violet", host("net_tx_kib_s")),
          line("Read", "green", host("disk_read_kib_s")), line("Written", "orange", host("disk_write_kib_s")),
        ],
      })),
    ];
    this.update = () =>
      write(find("#totals"), `CPU ${percent(host("cpu_pct")(timeline.frame))} · RAM ${size(host("ram_mib")(timeline.frame))}`);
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
    /** @param {Columns["g"]} column */
    const gpu = (column) => columnOf(timeline.store, "g", id, column);
    this.charts = [
      new Chart(parent, timeline, "VRAM by process", size, () => this.#memory(gpu("class"), gpu("vram_mib"), gpu("vram_total_mib"))),
      new Chart(parent, timeline, "Utilization and Real Utilization", percent, () => ({
        top: 100,
        series: [line("Utilization", "grey", gpu("util_pct"), true), line("Real", "green", gpu("real_util_pct"), true)],
        band: workloadBand(timeline.store.settings, gpu("class"), gpu("bottleneck")),
      })),
      new Chart(parent, timeline, "PCIe", rate, () => ({
        series: [line("To the GPU", "violet", gpu("pcie_rx_kib_s"), true), line("From it", "blue", gpu("pcie_tx_kib_s"))],
      })),
      new Chart(parent, timeline, "Power and temperature", plain(" W"), () => ({
        series: [line("Power", "orange", gpu("power_w"), true), { ...line("Temperature", "red", gpu("temp_c")), format: plain(" °C") }],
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
    const content = stack(this.timeline, this.timeline.store.table("u", this.id), (t) => t.column("vram_mib"), present);
    const top = total(this.timeline.store.table("g").get(this.id)?.last ?? -1);
    // Without any process, as on a remote exporter, the GPU's own value is all there is.
    if (content.series.length === 0 && used(this.timeline.frames[1]) > 0) content.series = [line("No known process", "grey", used)];
    return { ...content, top };
  }

  update() {
    const { store, frame } = this.timeline;
    const gpu = store.entity(this.id);
    write(this.title, `GPU ${gpu.label}`);
    write(this.health, gpu.health?.replaceAll("_", " ") ?? "");
    write(this.detail, joined(gpu.model, gpu.holder));
    const servers = [...store.table("u", this.id).values()].filter((t) => t.last >= frame).map((t) => store.entity(t.id).serverPid);
    const engines = [...store.table("e").values()]
      .filter((t) => t.first <= frame && t.last >= frame && servers.includes(store.entity(t.id).serverPid ?? -1));
    const lines = engines.map((track) => describeEngine(store.entity(track.id), (column) => track.column(column)(frame)));
    write(this.engine, lines.join("; "));
  }
}

/**
 * @param {Entity} engine
 * @param {(column: Columns["e"]) => number} value
 */
function describeEngine(engine, value) {
  const count = plain("");
  if (engine.health !== "up" && Number.isNaN(value("running"))) return joined(engine.label, engine.model, engine.health);
  return joined(
    engine.label, engine.model, `${count(value("output_tokens_s"))} tokens/s`, `queue ${count(value("waiting"))}`,
    `KV cache ${percent(value("kv_cache_pct"))}`, `first token ${plain(" ms")(value("first_token_ms"))}`,
  );
}
