/** @import { Link } from "./link.js" */
/** @import { Store } from "./store.js" */

const leastSpan = 2000;

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The stretch of time that all charts show, and their cursor. A place on it is a share of its width, from 0 to 1. */
export class Timeline {
  span = 120000;
  /** What is shown while paused, and the store that has it. @type {{ range: [number, number], store: Store } | null} */
  held = null;
  /** The place of the mouse, which counts for as long as it is on a chart. @type {number | null} */
  hover = null;
  /** The place that a tap, a click or a key has chosen. Only a paused view has one. @type {number | null} */
  pin = null;
  /** The time at which a drag began. @type {number | null} */
  anchor = null;
  /** The chart that was last pointed at, and how far down. @type {{ element: Element, y: number } | null} */
  pointer = null;

  /**
   * @param {Link} link
   * @param {() => void} changed
   */
  constructor(link, changed) {
    this.link = link;
    this.changed = changed;
  }

  get store() {
    return this.held?.store ?? this.link.store;
  }

  /** @returns {[number, number]} */
  get range() {
    const end = this.store.time(this.store.last) || Date.now();
    return this.held?.range ?? [end - this.span, end];
  }

  /** The first and last frame that show. */
  get frames() {
    return this.range.map((time) => this.store.frameAt(time));
  }

  /** @param {number} place */
  timeAt(place) {
    const [from, to] = this.range;
    return to - (1 - clamp(place, 0, 1)) * (to - from);
  }

  get cursor() {
    const place = this.hover ?? this.pin;
    return place === null ? null : this.timeAt(place);
  }

  /** The time whose values are written out. */
  get moment() {
    return this.cursor ?? this.range[1];
  }

  /** The frame of that time, or NaN if it lies before the data. */
  get frame() {
    const frame = this.store.frameAt(this.moment);
    return this.store.time(frame) <= this.moment ? frame : NaN;
  }

  /** Whether earlier frames that belong in view have yet to come. */
  get loading() {
    return this.store.loading && !(this.store.time(this.store.first) <= this.range[0]);
  }

  /** Keeps the live store to its window. A pause lets it grow to two, and then takes a copy with it. */
  trim() {
    const { store } = this.link;
    this.#rejoin();
    const [start, end, { window }] = [store.time(store.first + 1), store.time(store.last), store.settings];
    const shared = this.held?.store === store;
    if (store.loading || !(end - start > window * (shared ? 2 : 1.1))) return;
    if (this.held && shared) this.held.store = store.copy();
    store.trim(end - window);
  }

  /** A paused view leaves its own store for the live one, as after a reconnection, once that has what it shows. */
  #rejoin() {
    const { held, link: { store } } = this;
    if (held && !store.loading && store.time(store.first) <= Math.max(held.range[0], held.store.time(held.store.first))) held.store = store;
  }

  /** The time of the newest frame, which a paused view's own store may lack. */
  get #newest() {
    return Math.max(...[this.store, this.link.store].map((store) => store.time(store.last) || 0));
  }

  /** @param {[number, number]} range */
  hold([from, to]) {
    const [own, live] = [this.store, this.link.store];
    const store = to > own.time(own.last) && to >= live.time(live.first) ? live : own;
    if (store.times.length > 0) this.held = { range: [Math.min(from, to - leastSpan), to], store };
    this.changed();
  }

  goLive() {
    this.held = this.hover = this.pin = this.pointer = null;
    this.changed();
  }

  togglePause() {
    if (this.held) this.goLive();
    else this.hold(this.range);
  }

  /** @param {number} span */
  show(span) {
    this.span = span;
    if (this.held) {
      const { moment } = this;
      const end = Math.min(this.range[1], moment + span / 2);
      this.hold([end - span, end]);
      if (this.pin !== null) this.pin = 1 - (end - moment) / span;
    }
    this.changed();
  }

  /** @param {number} place */
  pinAt(place) {
    this.hold(this.range);
    if (this.held) this.pin = clamp(place, 0, 1);
  }

  /**
   * Moves the cursor, and at an edge the view.
   * @param {number} by a share of the width
   */
  nudge(by) {
    const place = (this.hover ?? this.pin ?? 1) + by;
    if (!this.held && place > 1) return;
    this.hover = this.pointer = null;
    this.pinAt(place);
    this.pan(place - clamp(place, 0, 1));
  }

  /**
   * Moves the view, as far as there is data.
   * @param {number} by a share of the width
   */
  pan(by) {
    const { store, range: [from, to] } = this;
    const shift = clamp(by * (to - from), Math.min(store.time(store.first) - from, 0), Math.max(this.#newest - to, 0));
    if (shift) this.hold([from + shift, to + shift]);
  }

  /** @param {number} factor */
  zoom(factor) {
    const { store, moment, range: [from, to] } = this;
    const span = clamp(factor * (to - from), leastSpan, Math.max(store.settings.window, to - from));
    if (!this.held && this.cursor === null) {
      this.show(span);
      return;
    }
    const centre = this.cursor ?? (factor > 1 ? (from + to) / 2 : to);
    const end = Math.min(centre + ((to - centre) * span) / (to - from), Math.max(this.#newest, to));
    this.hold([end - span, end]);
    if (this.pin !== null) this.pin = 1 - (end - moment) / span;
  }
}
