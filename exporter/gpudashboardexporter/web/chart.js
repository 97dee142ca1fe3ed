import { add, write } from "./dom.js";
import { rate, size } from "./format.js";
import { steer } from "./gestures.js";
import { writeLegend } from "./legend.js";
import { margins, Plot, roundUp } from "./plot.js";
import { peak } from "./series.js";
import { colour } from "./theme.js";
/** @import { Format } from "./format.js" */
/** @import { Mark, Series } from "./plot.js" */
/** @import { Timeline } from "./timeline.js" */

/**
 * @typedef {object} Content
 * @property {Series[]} series
 * @property {number} [top] of the scale; without it, the highest value decides
 * @property {(frame: number) => boolean} [stacked] says which frames were measured; in those, a series without a value adds nothing
 * @property {Series} [whole] what the stacked series are parts of
 * @property {Mark[]} [marks]
 * @property {{ label: string, at: (frame: number) => { label: string, colour: string } | undefined }} [band] a strip below the plot
 */

/**
 * Returns each series added to those before it, from the first frame to one past the last.
 * @param {Series[]} series
 * @param {number[]} frames the first and the last
 * @param {(frame: number) => boolean} measured
 * @returns {Column[]}
 */
function cumulate(series, [first, last], measured) {
  let below = new Float64Array(Math.max(last - first + 2, 0)).map((_, i) => (measured(first + i) ? 0 : NaN));
  return series.map(({ at }) => {
    const sums = below.slice();
    for (let i = 0; i < sums.length; i++) sums[i] += at(first + i) || 0;
    below = sums;
    return (frame) => sums[frame - first] ?? NaN;
  });
}

/**
 * Returns the layer of a stack that has a height in a frame, also one that is drawn as part of Other.
 * @param {Series[]} series
 * @param {number} frame
 * @param {number} height
 */
function layerAt(series, frame, height) {
  let reached = 0;
  for (const layer of series.flatMap((s) => s.parts ?? [s]).filter(({ at }) => at(frame) > 0)) {
    reached += layer.at(frame);
    if (height <= reached) return layer;
  }
  return undefined;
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
    this.tip = add(this.figure, "output", "tip");
    this.legend = add(this.figure, "figcaption", "legend");
    this.timeline = timeline;
    this.format = format;
    this.content = content;
    steer(this.canvas, timeline, (x) => (x - margins.left) / (this.canvas.clientWidth - margins.left - margins.right));
  }

  draw() {
    const content = this.content();
    const { series, stacked, whole, band } = content;
    const { frames } = this.timeline;
    const plot = new Plot(this.canvas, this.timeline, band ? 11 : 0);
    const layers = stacked ? cumulate(series, frames, stacked) : [];
    const lines = stacked ? (whole ? [whole] : []) : series;
    const peaks = [...layers.slice(-1), ...lines.filter((s) => !s.format).map((s) => s.at)].map((at) => peak(at, frames));
    const highest = Math.max(...peaks.filter((value) => !Number.isNaN(value)));
    const top = content.top || roundUp(Math.max(highest, 1), this.format === rate || this.format === size);

    plot.axes(top, content.top || highest >= 0 ? this.format : () => "");
    for (const s of lines) {
      plot.trace(plot.pick(s.at), (frame) => s.at(frame) / (s.format ? 100 : top), s.colour, s.filled ? 0.18 : 0);
      if (s.format) plot.rightScale(s.format(100));
    }
    const picked = layers.length > 0 ? plot.pick(layers[layers.length - 1]) : [];
    for (let i = layers.length - 1; i >= 0; i--) plot.trace(picked, (frame) => layers[i](frame) / top, series[i].colour, 1);
    if (band) plot.band((frame) => band.at(frame)?.colour);
    for (const mark of content.marks ?? []) plot.mark(mark);
    plot.cursor();
    this.#writeTip(content, plot, top);
    writeLegend(this.legend, this.#entries(content));
  }

  /**
   * Names the process under the pointer.
   * @param {Content} content
   * @param {Plot} plot
   * @param {number} top
   */
  #writeTip({ series, stacked }, plot, top) {
    const { pointer, cursor, frame } = this.timeline;
    const pointed = stacked && cursor !== null && pointer?.element === this.canvas;
    const layer = pointed ? layerAt(series, frame, plot.ratioAt(pointer.y) * top) : undefined;
    write(this.tip, layer ? `${layer.label} · ${this.format(layer.at(frame))}` : "");
    if (!layer || !pointed) return;
    const x = plot.x(cursor);
    this.tip.style.borderColor = layer.colour;
    this.tip.style.top = `${this.canvas.offsetTop + pointer.y - 36}px`;
    this.tip.style.left = `${Math.max(0, Math.min(x - this.tip.offsetWidth / 2, this.canvas.clientWidth - this.tip.offsetWidth))}px`;
  }

  /**
   * Returns the legend of the moment that is shown. That of a stack has only what is there then.
   * @param {Content} content
   */
  #entries({ series, stacked, whole, band }) {
    const { frame } = this.timeline;
    const present = (/** @type {Series} */ s) => !Number.isNaN(s.at(frame));
    const listed = stacked ? [...series, ...(whole ? [whole] : [])].filter(present) : series;
    const entries = listed.map((s) => ({ label: s.label, colour: s.colour, value: (s.format ?? this.format)(s.at(frame)) }));
    const strip = band?.at(frame);
    if (band && strip) entries.push({ label: band.label, colour: strip.colour, value: strip.label });
    if (strip || listed.some(present)) return entries;
    return [{ label: stacked?.(frame) ? "None" : "Not measured", colour: colour("line"), value: "" }];
  }
}
