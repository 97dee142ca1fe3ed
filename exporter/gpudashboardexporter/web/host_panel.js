import { Chart } from "./chart.js";
import { find, write } from "./dom.js";
import { percent, rate, size } from "./format.js";
import { line, stack } from "./series.js";
/** @import { Timeline } from "./timeline.js" */
/** @import { Track } from "./track.js" */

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

/** The host beside its GPUs. */
export class HostPanel {
  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    const [parent, allIO] = [find("#system .charts"), find("#all-io")];
    /** @param {Columns["s"]} column */
    const host = (column) => timeline.store.host(column);
    const processes = () => timeline.store.tracks("p", timeline.frames);
    allIO.addEventListener("change", timeline.changed);
    this.charts = [
      new Chart(parent, timeline, "CPU by process name, of the whole machine", percent, () => {
        const names = timeline.store.tracks("n", timeline.frames);
        // A collector reads names only if it is told to.
        if (names.length === 0) return { series: [line("All processes", "blue", host("cpu_pct"), true)], top: 100 };
        // The whole also has the processes that lived only between two readings.
        const whole = line("All processes", "grey", host("cpu_pct"), true);
        return { ...stack(timeline, names, (t) => t.column("cpu_pct"), () => NaN), whole, top: 100 };
      }),
      new Chart(parent, timeline, "Disk per process, read and written", rate, () =>
        stack(timeline, processes(), (t) => trafficOf(t, allIO.matches(":checked") ? "io" : "disk"), host("cpu_pct"))),
      new Chart(parent, timeline, "CPU per process, of one core", percent, () =>
        stack(timeline, processes(), (t) => t.column("cpu_pct"), host("cpu_pct"))),
      new Chart(parent, timeline, "Network and disks", rate, () => ({
        series: [
          line("Received", "blue", host("net_rx_kib_s"), true), line("Sent", "violet", host("net_tx_kib_s")),
          line("Read", "green", host("disk_read_kib_s")), line("Written", "orange", host("disk_write_kib_s")),
        ],
      })),
    ];
  }

  update() {
    const { store, frame } = this.timeline;
    const total = store.host("ram_total_mib")(frame);
    const memory = size(store.host("ram_mib")(frame)) + (total ? ` of ${size(total)}` : "");
    write(find("#totals"), `CPU ${percent(store.host("cpu_pct")(frame))} · RAM ${memory}`);
  }
}
