import { Chart } from "./chart.js";
import { add, badge, write } from "./dom.js";
import { clock, joined, percent, plain } from "./format.js";
import { engineName, runsOn } from "./readings.js";
import { line } from "./series.js";
import { colour } from "./theme.js";
import { Track } from "./track.js";
/** @import { Content } from "./chart.js" */
/** @import { Mark, Series } from "./plot.js" */
/** @import { Store } from "./store.js" */
/** @import { Timeline } from "./timeline.js" */

/** @type {Partial<Record<string, { text: string, tint: string, ink: string }>>} */
const states = {
  up: { text: "serving", tint: "good", ink: "green" },
  loading: { text: "loading", tint: "warn", ink: "orange" },
  down: { text: "down", tint: "bad", ink: "red" },
  no_metrics: { text: "gives no metrics", tint: "", ink: "grey" },
};

/**
 * Returns the other tracks of an engine's server. An engine that does not answer may be known under another name, or none,
 * and one that restarts keeps only its address.
 * @param {Store} store
 * @param {Track<"e">} engine
 */
function siblingsOf(store, engine) {
  const own = store.entity(engine.id);
  return [...store.table("e").values()].filter((other) => {
    const { serverPid, address } = store.entity(other.id);
    return other !== engine && (address === own.address || (serverPid !== undefined && serverPid === own.serverPid));
  });
}

/**
 * Returns an engine's state by frame, with what was known of its server while it had another name.
 * @param {Store} store
 * @param {Track<"e">} engine
 * @returns {(frame: number) => string}
 */
function stateOf(store, engine) {
  const [own, ...others] = [engine, ...siblingsOf(store, engine)].map((track) => track.column("state"));
  return (frame) =>
    store.word("state", own(frame)) ?? others.map((at) => store.word("state", at(frame))).find((state) => state && state !== "up") ?? "";
}

/**
 * Returns the engines in view, without the stand-ins for one that is shown under the name that it serves.
 * @param {Timeline} timeline
 */
export function enginesInView({ store, frames }) {
  /** @param {Track<"e">} engine */
  const serves = (engine) => {
    const state = engine.column("state");
    for (let frame = Math.min(frames[1], engine.last); frame >= Math.max(frames[0], engine.first); frame--) {
      if (engine.has(frame) && (store.word("state", state(frame)) ?? "up") === "up") return true;
    }
    return false;
  };
  /** @param {Track<"e">} engine */
  const standsIn = (engine) => siblingsOf(store, engine).some((other) => {
    const replaces = other.first > engine.last || store.entity(other.id).address === store.entity(engine.id).address;
    return replaces && serves(other);
  });
  return store.tracks("e", frames).filter((engine) => serves(engine) || !standsIn(engine));
}

/**
 * Marks where an engine was seen to start serving.
 * @param {Timeline} timeline
 * @param {Track<"e">} engine
 * @returns {Mark[]}
 */
export function servingMarks({ store, frames: [first, last] }, engine) {
  const state = stateOf(store, engine);
  /** @type {Mark[]} */
  const marks = [];
  let before = "";
  for (let frame = first; frame <= last; frame++) {
    const now = state(frame);
    const begins = now === "up" && before !== "" && before !== "up";
    if (begins) marks.push({ time: store.time(frame), colour: colour("green"), kind: "serving" });
    if (now !== "" || !store.table("s").get(0)?.has(frame)) before = now;
  }
  return marks;
}

/** One engine's charts. */
export class EnginePanel {
  /** @type {Track<"e">} */
  #engine = new Track(0, NaN, []);
  /** @type {Mark[]} */
  #marks = [];

  /**
   * @param {Element} parent
   * @param {Timeline} timeline
   */
  constructor(parent, timeline) {
    this.timeline = timeline;
    this.element = add(parent, "section");
    const heading = add(this.element, "div", "heading");
    this.title = add(heading, "h2");
    this.state = add(heading, "span");
    this.detail = add(heading, "span", "detail");
    const charts = add(this.element, "div", "charts");
    /** @param {Columns["e"]} column */
    const engine = (column) => this.#engine.column(column);
    /**
     * @param {Series[]} series
     * @returns {Content}
     */
    const marked = (...series) => ({ series, marks: this.#marks });
    this.charts = [
      new Chart(charts, timeline, "Output tokens a second", plain(""), () => ({
        ...marked(line("Tokens/s", "green", engine("output_tokens_s"), true)), band: { label: "State", at: this.#band() },
      })),
      new Chart(charts, timeline, "Requests", plain(""), () =>
        marked(line("Running", "blue", engine("running"), true), line("Queued", "orange", engine("waiting")))),
      new Chart(charts, timeline, "KV cache", percent, () => ({
        ...marked(line("In use", "violet", engine("kv_cache_pct"), true)), top: 100,
      })),
      new Chart(charts, timeline, "Time to first token", plain(" ms"), () => marked(line("Mean", "blue", engine("first_token_ms")))),
    ];
  }

  #band() {
    const stateAt = stateOf(this.timeline.store, this.#engine);
    return (/** @type {number} */ frame) => {
      const state = states[stateAt(frame)];
      return state && { label: state.text, colour: colour(state.ink) };
    };
  }

  /** @param {Track<"e">} engine */
  update(engine) {
    const { store, frame, frames, moment } = this.timeline;
    this.#engine = engine;
    this.#marks = servingMarks(this.timeline, engine);
    const entity = store.entity(engine.id);
    const state = stateOf(store, engine)(frame);
    const began = state === "up" ? this.#marks.findLast(({ time }) => time <= moment) : undefined;
    const gpus = store.tracks("g", frames).filter((gpu) => runsOn(store, engine, gpu, [frame, frame]));
    const place = gpus.length > 0 ? `GPU ${gpus.map((gpu) => store.entity(gpu.id).label).join(", ")}` : "";
    write(this.title, engineName(entity));
    badge(this.state, states[state] ?? { tint: "", text: engine.has(frame) ? "" : "not seen" });
    write(this.detail, joined(began && `since ${clock(began.time)}`, entity.address?.replace(/^:0?$/, ""), place));
  }
}
