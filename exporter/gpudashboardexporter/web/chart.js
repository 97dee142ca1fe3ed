import { add, paint, resize, write } from "./dom.js";
import { rate, size } from "./format.js";
import { margins, Plot, roundUp } from "./plot.js";
import { colour } from "./theme.js";
/** @import { Format } from "./format.js" */
/** @import { Mark, Series } from "./plot.js" */
/** @import { Timeline } from "./timeline.js" */

/**
 * @typedef {object} Content
 * @property {Series[]} series
 * @property {number} [top] of the scale; without it, the highest value decides
 * @property {(frame: number) => boolean} [stacked] says which frames were measured; in those, a series without a value adds nothing
 * @property {Mark[]} [marks]
 * @property {(frame: number) => { label: string, colour: string } | undefined} [band]
 */

/**
 * Keeps the n series with the highest peaks, in their order, and adds up the rest.
 * @param {Series[]} all
 * @param {number} n
 * @param {number[]} frames the first and the last
 * @param {boolean} ranked puts the highest first, for series whose own order says nothing
 * @returns {Series[]}
 */
export function topSeries(all, n, [first, last], ranked) {
  const peaks = new Map(all.map((s) => [s, peak(s.at, first, last)]));
  const active = all.filter((s) => peaks.get(s));
  const byPeak = active.toSorted((a, b) => (peaks.get(b) ?? 0) - (peaks.get(a) ?? 0));
  const rest = new Set(byPeak.slice(n));
  const kept = (ranked ? byPeak : active).filter((s) => !rest.has(s));
  if (rest.size === 0) return kept;
  const sums = cumulate([...rest], first, last).at(-1) ?? [];
  return [...kept, { label: "Other", colour: colour("grey"), at: (frame) => sums[frame - first] ?? NaN }];
}

/**
 * @param {(frame: number) => number} at
 * @param {number} first
 * @param {number} last
 */
function peak(at, first, last) {
  let highest = 0;
  for (let frame = first; frame <= last; frame++) if (at(frame) > highest) highest = at(frame);
  return highest;
}

/**
 * Returns each series added to those before it, from the first frame to one past the last.
 * @param {Series[]} series
 * @param {number} first
 * @param {number} last
 */
function cumulate(series, first, last) {
  let below = new Float64Array(Math.max(last - first + 2, 0));
  return series.map((s) => (below = below.map((sum, i) => sum + (s.at(first + i) || 0))));
}

export class Chart {
  /**
   * @param {Element} parent
   * @param {Timeline} timeline
   * @param {string} title
   * @param {Format} format
   * @param {() => Content} content
   */
  constructor(parent, timeline, title, format, content) {
    this.figure = add(parent, "figure");
    add(this.figure, "h3", "", title);
    this.canvas = add(this.figure, "canvas");
    this.canvas.role = "img";
    this.canvas.ariaLabel = `${title}; its values follow`;
    this.legend = add(this.figure, "figcaption", "legend");
    this.timeline = timeline;
    this.format = format;
    this.content = content;
    timeline.follow(this.canvas, (x) => {
      const [from, to] = timeline.range;
      return from + ((x - margins.left) / (this.canvas.clientWidth - margins.left - margins.right)) * (to - from);
    });
  }

  /** Whether it is near enough to the screen to be worth drawing. */
  get showing() {
    const { top, bottom } = this.figure.getBoundingClientRect();
    return bottom > -100 && top < innerHeight + 100;
  }

  draw() {
    const content = this.content();
    const plot = new Plot(this.canvas, this.timeline, content.band ? 11 : 0);
    const { first, last } = plot;
    const { series, stacked, band } = content;
    const layers = stacked ? cumulate(series, first, last) : [];
    /** @type {((frame: number) => number)[]} */
    const heights = series.map((s, i) => (stacked ? (frame) => (stacked(frame) ? layers[i][frame - first] ?? NaN : NaN) : s.at));
    const highest = Math.max(1, ...heights.map((at, i) => (series[i].format ? 0 : peak(at, first, last))));
    const top = content.top || roundUp(highest, this.format === rate || this.format === size);

    plot.axes(top, this.format);
    if (stacked && series.length > 0) {
      const frames = plot.pick(heights[series.length - 1]);
      for (let i = series.length - 1; i >= 0; i--) plot.trace(frames, (frame) => heights[i](frame) / top, series[i].colour, 1);
    } else {
      for (const s of series) {
        plot.trace(plot.pick(s.at), (frame) => s.at(frame) / (s.format ? 100 : top), s.colour, s.filled ? 0.18 : 0);
        if (s.format) plot.rightScale(s.format(100));
      }
    }
    if (band) plot.band((frame) => band(frame)?.colour);
    for (const mark of content.marks ?? []) plot.mark(mark);
    plot.cursor();
    this.#writeLegend(content);
  }

  /** @param {Content} content */
  #writeLegend({ series, band, stacked }) {
    const frame = this.timeline.frame;
    const entries = series.map((s) => ({ ...s, value: (s.format ?? this.format)(s.at(frame)) }));
    const current = band?.(frame);
    const all = current ? [...entries, { ...current, label: "Class", value: current.label }] : entries;
    if (all.length === 0) all.push({ label: stacked?.(frame) ? "None" : "Not measured", colour: colour("line"), value: "" });
    resize(this.legend, all.length, () => {
      const entry = add(this.legend, "span");
      add(entry, "i", "swatch");
      add(entry, "span");
      add(entry, "b");
    }).forEach(({ children }, i) => {
      paint(children[0], all[i].colour);
      write(children[1], all[i].label);
      write(children[2], all[i].value);
    });
  }
}
