// A tile per GPU.
import { add, badge, isShowing, meter, paint, resize, set, write } from "./dom.js";
import { joined, percent, plain, size } from "./format.js";
import { Plot } from "./plot.js";
import { engineName, healthOf, lines, needsAttention, runsOn, titleOf, workloadOf } from "./readings.js";
import { linkToGPU } from "./route.js";
import { colour } from "./theme.js";
/** @import { Store } from "./store.js" */
/** @import { Timeline } from "./timeline.js" */
/** @import { Track } from "./track.js" */

const sparkMargins = { left: 0, right: 0, top: 2, bottom: 0 };
const withoutCounters = "Real Utilization needs profiling counters. gpuproc doctor says whether this GPU has them.";

export class GPUTile {
  /**
   * @param {Element} parent
   * @param {Timeline} timeline
   */
  constructor(parent, timeline) {
    this.timeline = timeline;
    this.element = add(parent, "a", "tile");
    const identity = add(this.element, "div", "identity");
    const heading = add(identity, "div", "row");
    this.title = add(heading, "h2");
    this.model = add(heading, "span", "detail fill");
    this.health = add(heading, "span");
    this.holder = add(identity, "div", "holder");
    this.work = add(identity, "div", "work detail clip");
    const meters = add(this.element, "div", "meters");
    this.utilization = meter(meters, "Utilization", "grey");
    this.real = meter(meters, "Real", "green");
    this.memory = meter(meters, "VRAM", "blue");
    const trend = add(this.element, "div", "trend");
    this.canvas = add(trend, "canvas", "spark");
    const footing = add(trend, "div", "row");
    this.swatch = add(footing, "i", "swatch");
    this.workload = add(footing, "span", "workload fill");
    this.sensors = add(footing, "span", "sensors detail");
    this.findings = add(this.element, "div", "findings");
  }

  /** @param {Track<"g">} gpu */
  update(gpu) {
    const { store, frame } = this.timeline;
    const { label, model = "" } = store.entity(gpu.id);
    /** @param {Columns["g"]} column */
    const value = (column) => gpu.column(column)(frame);
    const health = healthOf(store, gpu, frame);
    set(this.element, "href", linkToGPU(label));
    set(this.element, "class", `tile ${needsAttention(health) ? health.tint : ""}`);
    write(this.title, `GPU ${label}`);
    write(this.model, model.replace(/^(Simulated|NVIDIA) /, ""));
    badge(this.health, health);

    const processes = processesOn(store, gpu, frame);
    const users = [...new Set(processes.map((id) => store.entity(id).holder ?? store.entity(id).user))];
    const measured = !Number.isNaN(value("vram_mib")) || !Number.isNaN(value("util_pct"));
    write(this.holder, store.text(gpu, "holder", frame) || joined(...users) || (measured ? "No known holder" : "–"));
    write(this.work, describeWork(store, gpu, frame, processes) || (measured ? "no known process" : "not measured"));
    set(this.work, "title", this.work.textContent ?? "");

    this.utilization(value("util_pct") / 100, percent(value("util_pct")));
    this.real(value("real_util_pct") / 100, percent(value("real_util_pct")));
    this.memory(value("vram_mib") / value("vram_total_mib"), describeMemory(value("vram_mib"), value("vram_total_mib")));
    const workload = workloadOf(store.settings, gpu)(frame);
    paint(this.swatch, workload?.colour ?? colour("line"));
    write(this.workload, workload?.label.replace(/^unknown$/, "class unknown") ?? "–");
    set(this.workload, "title", measured && Number.isNaN(value("real_util_pct")) ? withoutCounters : "");
    const fan = Number.isNaN(value("fan_pct")) ? "" : `fan ${percent(value("fan_pct"))}`;
    write(this.sensors, joined(plain(" °C")(value("temp_c")), fan, plain(" W")(value("power_w"))));

    const findings = lines(store.text(gpu, "findings", frame));
    set(this.findings, "title", store.text(gpu, "advice", frame));
    resize(this.findings, findings.length, () => add(this.findings, "span"))
      .forEach((element, i) => badge(element, { tint: "note", text: findings[i] }));
  }

  /** @param {Track<"g">} gpu */
  draw(gpu) {
    if (!isShowing(this.canvas)) return;
    const plot = new Plot(this.canvas, this.timeline, 7, sparkMargins);
    plot.baseline();
    for (const [column, ink] of /** @type {const} */ ([["util_pct", "grey"], ["real_util_pct", "green"]])) {
      const at = gpu.column(column);
      plot.trace(plot.pick(at), (frame) => at(frame) / 100, colour(ink), 0.18);
    }
    const workload = workloadOf(this.timeline.store.settings, gpu);
    plot.band((frame) => workload(frame)?.colour);
    plot.cursor();
  }
}

/**
 * Returns the ids of a GPU's processes, those with the most VRAM first.
 * @param {Store} store
 * @param {Track<"g">} gpu
 * @param {number} frame
 */
function processesOn(store, gpu, frame) {
  const held = (/** @type {Track<"u">} */ use) => use.column("vram_mib")(frame) || 0;
  return store.tracks("u", [frame, frame], gpu.id).filter((use) => use.has(frame)).sort((a, b) => held(b) - held(a)).map((use) => use.id);
}

/**
 * @param {Store} store
 * @param {Track<"g">} gpu
 * @param {number} frame
 * @param {number[]} processes
 */
function describeWork(store, gpu, frame, processes) {
  const engine = store.tracks("e", [frame, frame]).find((e) => e.has(frame) && runsOn(store, e, gpu, [frame, frame]));
  if (!engine) return processes.map((id) => titleOf(store, id, frame)).join(", ");
  const [state, tokens] = [store.text(engine, "state", frame), engine.column("output_tokens_s")(frame)];
  return joined(engineName(store.entity(engine.id)), Number.isNaN(tokens) ? state.replace("_", " ") : plain(" tokens/s")(tokens));
}

/**
 * @param {number} used
 * @param {number} total
 */
function describeMemory(used, total) {
  if (Number.isNaN(used) || Number.isNaN(total)) return size(used);
  return `${(used / 1024).toFixed(1)} / ${(total / 1024).toFixed(0)} GiB`;
}
