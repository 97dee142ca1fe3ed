/** @import { Store } from "./store.js" */

const leastSpan = 2000;

/** The stretch of time that all charts show, and their cursor. */
export class Timeline {
  span = 120000;
  /** What is shown while paused or zoomed. @type {[number, number] | null} */
  held = null;
  /** @type {number | null} */
  cursor = null;
  /** Where a drag began. @type {number | null} */
  anchor = null;

  /**
   * @param {Store} store
   * @param {() => void} changed
   */
  constructor(store, changed) {
    this.store = store;
    this.changed = changed;
  }

  /** @returns {[number, number]} */
  get range() {
    const end = this.store.time(this.store.last) || Date.now();
    return this.held ?? [end - this.span, end];
  }

  /** The first and last frame that show. */
  get frames() {
    return this.range.map((time) => this.store.frameAt(time));
  }

  /** The frame whose values are written out: none if the cursor is where there is no data. */
  get frame() {
    const time = this.cursor ?? this.range[1];
    const frame = this.store.frameAt(time);
    return this.store.time(frame) <= time ? frame : -1;
  }

  /** @param {number} span */
  show(span) {
    this.span = span;
    if (this.held) this.held = [this.held[1] - span, this.held[1]];
    this.changed();
  }

  /** @param {[number, number] | null} range */
  hold(range) {
    this.held = range && [range[0], Math.max(range[1], range[0] + leastSpan)];
    this.changed();
  }

  /** @param {number | null} time */
  point(time) {
    this.cursor = time === null ? null : Math.min(Math.max(time, this.range[0]), this.range[1]);
    this.changed();
  }

  /** @param {number} steps hundredths of the width */
  nudge(steps) {
    const [from, to] = this.range;
    this.point((this.cursor ?? to) + (steps * (to - from)) / 100);
  }

  /** @param {number} factor */
  zoom(factor) {
    const [from, to] = this.range;
    const middle = this.cursor ?? to;
    const scale = Math.min(factor, this.store.settings.window / (to - from));
    this.hold([middle - (middle - from) * scale, middle + (to - middle) * scale]);
  }

  /**
   * Lets a chart move the cursor and zoom.
   * @param {HTMLElement} element
   * @param {(x: number) => number} timeAt
   */
  follow(element, timeAt) {
    let pressedAt = 0;
    element.addEventListener("pointerdown", (event) => {
      element.setPointerCapture(event.pointerId);
      this.point(timeAt((pressedAt = event.offsetX)));
      this.anchor = this.cursor;
    });
    element.addEventListener("pointermove", (event) => this.point(timeAt(event.offsetX)));
    element.addEventListener("pointerup", (event) => {
      const [anchor, cursor] = [this.anchor, this.cursor];
      this.anchor = null;
      const dragged = Math.abs(event.offsetX - pressedAt) > 5;
      if (anchor !== null && cursor !== null && dragged) this.hold([Math.min(anchor, cursor), Math.max(anchor, cursor)]);
    });
    element.addEventListener("pointercancel", () => (this.anchor = null));
    element.addEventListener("pointerleave", (event) => event.pointerType === "mouse" && this.point(null));
    element.addEventListener("dblclick", () => this.hold(null));
  }
}
