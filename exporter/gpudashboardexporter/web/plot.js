// Drawing on a chart's canvas.
import { clock } from "./format.js";
import { colour } from "./theme.js";
/** @import { Format } from "./format.js" */
/** @import { Timeline } from "./timeline.js" */

/**
 * @typedef {object} Series
 * @property {string} label
 * @property {string} colour
 * @property {Column} at
 * @property {boolean} [filled]
 * @property {Series[]} [parts] that it is the sum of
 * @property {Format} [format] gives the series a scale of its own, to 100, at the right
 *
 * @typedef {{ time: number, colour: string, kind: "start" | "exit" | "serving" }} Mark
 */

export const margins = { left: 70, right: 8, top: 12, bottom: 18 };
const timeSteps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 21600].map((s) => s * 1000);

/**
 * Rounds the top of a scale up, so that its half is a round number too.
 * @param {number} value
 * @param {boolean} binary
 */
export function roundUp(value, binary) {
  const unit = binary ? 1024 ** Math.floor(Math.log2(value) / 10) : 1;
  const power = 10 ** Math.floor(Math.log10(value / unit));
  const top = power * ([1, 2, 3, 4, 6, 8].find((m) => m * power * unit >= value) ?? 10);
  return (binary && top >= 1000 ? 1024 : top) * unit;
}

export class Plot {
  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Timeline} timeline
   * @param {number} reserved height kept free below the plot
   * @param {typeof margins} [edges]
   */
  constructor(canvas, timeline, reserved, edges = margins) {
    const context = canvas.getContext("2d");
    if (!context) throw new Error("the browser has no canvas");
    const { clientWidth, clientHeight } = canvas;
    const [width, height] = [clientWidth, clientHeight].map((length) => Math.round(length * devicePixelRatio));
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    // The clip of the last drawing ends here.
    context.restore();
    context.save();
    context.clearRect(0, 0, width, height);
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = "11px system-ui, sans-serif";
    this.margins = edges;
    this.context = context;
    this.timeline = timeline;
    this.range = timeline.range;
    this.first = timeline.frames[0];
    this.last = timeline.frames[1];
    this.right = clientWidth - this.margins.right;
    this.floor = clientHeight - this.margins.bottom;
    this.bottom = this.floor - reserved;
  }

  /** @param {number} time */
  x(time) {
    return this.margins.left + ((time - this.range[0]) / (this.range[1] - this.range[0])) * (this.right - this.margins.left);
  }

  /** @param {number} ratio */
  y(ratio) {
    return this.bottom - Math.min(ratio, 1) * (this.bottom - this.margins.top);
  }

  /** @param {number} y */
  ratioAt(y) {
    return (this.bottom - y) / (this.bottom - this.margins.top);
  }

  baseline() {
    this.context.fillStyle = colour("line");
    this.context.fillRect(this.margins.left, this.bottom, this.right - this.margins.left, 1);
  }

  /**
   * Draws the grid, and keeps all that follows between the axes.
   * @param {number} top
   * @param {Format} format
   */
  axes(top, format) {
    const c = this.context;
    c.textAlign = "right";
    for (const ratio of [0, 0.5, 1]) {
      c.fillStyle = colour("line");
      c.fillRect(this.margins.left, Math.round(this.y(ratio)), this.right - this.margins.left, 1);
      c.fillStyle = colour("faint");
      c.fillText(format(top * ratio), this.margins.left - 6, this.y(ratio) + 4);
    }
    c.textAlign = "center";
    const step = timeSteps.find((s) => this.x(s) - this.x(0) > 58) ?? 864e5;
    for (let time = Math.ceil(this.range[0] / step) * step; this.x(time) < this.right - 18; time += step) {
      c.fillText(clock(time), this.x(time), this.floor + 14);
    }
    c.beginPath();
    c.rect(this.margins.left, 0, this.right - this.margins.left, this.floor + 1);
    c.clip();
  }

  /**
   * Picks the frames to draw: in each pixel column the lowest and the highest, and any gap.
   * @param {Column} at
   */
  pick(at) {
    const store = this.timeline.store;
    /** @type {number[]} */
    const picked = [];
    const end = Math.min(this.last + 1, store.last);
    for (let frame = this.first; frame <= end; ) {
      const column = Math.floor(this.x(store.time(frame)));
      let [low, high] = [frame, frame];
      const measured = !Number.isNaN(at(frame));
      for (frame++; frame <= end && this.x(store.time(frame)) < column + 1 && Number.isNaN(at(frame)) !== measured; frame++) {
        if (at(frame) < at(low)) low = frame;
        if (at(frame) > at(high)) high = frame;
      }
      picked.push(Math.min(low, high));
      if (low !== high) picked.push(Math.max(low, high));
    }
    return picked;
  }

  /**
   * @param {number[]} frames
   * @param {Column} at a ratio
   * @param {string} ink
   * @param {number} opacity of the area below; a solid area has no line
   */
  trace(frames, at, ink, opacity) {
    const [c, line, area] = [this.context, new Path2D(), new Path2D()];
    let lastX = NaN;
    for (const frame of [...frames, NaN]) {
      const [x, y] = [this.x(this.timeline.store.time(frame)), this.y(at(frame))];
      if (Number.isNaN(x + y)) {
        if (!Number.isNaN(lastX)) area.lineTo(lastX, this.bottom);
        lastX = NaN;
        continue;
      }
      if (Number.isNaN(lastX)) {
        line.moveTo(x - 0.5, y);
        area.moveTo(x, this.bottom);
      }
      line.lineTo(x, y);
      area.lineTo((lastX = x), y);
    }
    c.fillStyle = c.strokeStyle = ink;
    c.globalAlpha = opacity;
    c.fill(area);
    c.globalAlpha = 1;
    c.lineWidth = 1.5;
    c.lineJoin = "round";
    if (opacity < 1) c.stroke(line);
  }

  /**
   * Paints a strip in which each frame's colour lasts until the next frame, or until the gap that follows it.
   * @param {(frame: number) => string | undefined} inkAt
   */
  band(inkAt) {
    const store = this.timeline.store;
    for (let from = this.first; from <= this.last; ) {
      const ink = inkAt(from);
      let to = from + 1;
      while (to <= this.last && inkAt(to) === ink) to++;
      if (ink) {
        const [left, right] = [from, Math.min(to, store.last)].map((frame) => this.x(store.time(frame)));
        this.context.fillStyle = ink;
        this.context.fillRect(left, this.bottom + 3, right - left, this.floor - this.bottom - 3);
      }
      from = to;
    }
  }

  /** @param {Mark} mark */
  mark({ time, colour: ink, kind }) {
    const [c, x] = [this.context, this.x(time)];
    const shapes = { start: `M${x - 4} 9h8l-4 -7z`, exit: `M${x - 4} 2h8l-4 7z`, serving: `M${x} 0l5 5l-5 5l-5 -5z` };
    c.fillStyle = ink;
    c.fill(new Path2D(shapes[kind]));
    c.globalAlpha = 0.35;
    c.fillRect(x - 0.5, this.margins.top, 1, this.bottom - this.margins.top);
    c.globalAlpha = 1;
  }

  /** @param {string} text what stands at the top of the right scale */
  rightScale(text) {
    this.context.fillStyle = colour("faint");
    this.context.textAlign = "right";
    this.context.fillText(text, this.right, this.margins.top - 3);
  }

  cursor() {
    const { cursor, anchor } = this.timeline;
    if (cursor === null) return;
    this.context.fillStyle = colour("text");
    this.context.fillRect(this.x(cursor), this.margins.top, 1, this.floor - this.margins.top);
    if (anchor === null) return;
    this.context.globalAlpha = 0.12;
    this.context.fillRect(this.x(anchor), this.margins.top, this.x(cursor) - this.x(anchor), this.floor - this.margins.top);
  }
}
