import { Chart } from "./chart.js";
import { add, badge, resize, write } from "./dom.js";
import { servingMarks } from "./engine_panel.js";
import { joined, percent, plain, rate, size } from "./format.js";
import { healthOf, lines, runsOn, workloadOf } from "./readings.js";
import { line, peak, stack } from "./series.js";
import { Track } from "./track.js";
/** @import { Content } from "./chart.js" */
/** @import { Timeline } from "./timeline.js" */

/** One GPU's charts. */
export class GPUPanel {
  /** @type {Track<"g">} */
  #gpu = new Track(0, NaN, []);

  /**
   * @param {Element} parent
   * @param {Timeline} timeline
   */
  constructor(parent, timeline) {
    this.timeline = timeline;
    this.element = add(parent, "section");
    const heading = add(this.element, "div", "heading");
    this.title = add(heading, "h2");
    this.health = add(heading, "span");
    this.detail = add(heading, "span", "detail");
    const charts = add(this.element, "div", "charts");
    this.advice = add(this.element, "ul", "advice");
    /** @param {Columns["g"]} column */
    const gpu = (column) => this.#gpu.column(column);
    this.charts = [
      new Chart(charts, timeline, "VRAM by process", size, () => this.#memory()),
      new Chart(charts, timeline, "Utilization and Real Utilization", percent, () => this.#utilization()),
      new Chart(charts, timeline, "PCIe", rate, () => ({
        series: [line("To the GPU", "violet", gpu("pcie_rx_kib_s"), true), line("From it", "blue", gpu("pcie_tx_kib_s"))],
      })),
      new Chart(charts, timeline, "Power and temperature", plain(" W"), () => ({
        series: [line("Power", "orange", gpu("power_w"), true), { ...line("Temperature", "red", gpu("temp_c")), format: plain(" °C") }],
      })),
    ];
  }

  /** @returns {Content} */
  #memory() {
    const [gpu, { store, frames }] = [this.#gpu, this.timeline];
    const used = gpu.column("vram_mib");
    return {
      ...stack(this.timeline, store.tracks("u", frames, gpu.id), (use) => use.column("vram_mib"), used),
      // It shows what no known process holds, which on a remote exporter is all of it.
      whole: line("In use", "grey", used, true),
      top: peak(gpu.column("vram_total_mib"), frames) || peak(gpu.column("vram_total_mib"), [gpu.first, gpu.last]),
    };
  }

  /** @returns {Content} */
  #utilization() {
    const [gpu, { store, frames }] = [this.#gpu, this.timeline];
    const series = [line("Utilization", "grey", gpu.column("util_pct"), true), line("Real", "green", gpu.column("real_util_pct"), true)];
    const flops = line("FLOPs, estimated", "blue", gpu.column("flop_estimate_pct"));
    if (peak(flops.at, frames) >= 0) series.push(flops);
    const engines = store.tracks("e", frames).filter((engine) => runsOn(store, engine, gpu, frames));
    return {
      top: 100, series, band: { label: "Class", at: workloadOf(store.settings, gpu) },
      marks: engines.flatMap((engine) => servingMarks(this.timeline, engine)),
    };
  }

  /** @param {Track<"g">} gpu */
  update(gpu) {
    this.#gpu = gpu;
    const { store, frame } = this.timeline;
    const { label, model } = store.entity(gpu.id);
    write(this.title, `GPU ${label}`);
    badge(this.health, healthOf(store, gpu, frame));
    write(this.detail, joined(model, store.text(gpu, "holder", frame)));
    const advice = lines(store.text(gpu, "advice", frame));
    resize(this.advice, advice.length, () => add(this.advice, "li")).forEach((item, i) => write(item, advice[i]));
  }
}
