// Turning tracks into what a chart shows.
import { titleOf } from "./readings.js";
import { colour, colourOf } from "./theme.js";
/** @import { Content } from "./chart.js" */
/** @import { Mark, Series } from "./plot.js" */
/** @import { Store } from "./store.js" */
/** @import { Timeline } from "./timeline.js" */
/** @import { Track } from "./track.js" */

/**
 * @param {string} label
 * @param {string} ink
 * @param {Column} at
 * @returns {Series}
 */
export const line = (label, ink, at, filled = false) => ({ label, colour: colour(ink), at, filled });

/**
 * Returns the highest value, or NaN if there is none.
 * @param {Column} at
 * @param {number[]} frames the first and the last
 */
export function peak(at, [first, last]) {
  let highest = -Infinity;
  for (let frame = first; frame <= last; frame++) {
    const value = at(frame);
    if (value > highest) highest = value;
  }
  return highest === -Infinity ? NaN : highest;
}

/**
 * Keeps the n series with the highest peaks, in their order, and adds up the rest.
 * @param {Series[]} all
 * @param {number} n
 * @param {number[]} frames the first and the last
 * @param {boolean} ranked puts the highest first, for series whose own order says nothing
 * @returns {Series[]}
 */
function topSeries(all, n, frames, ranked) {
  const peaks = new Map(all.map((s) => [s, peak(s.at, frames)]));
  const active = all.filter((s) => peaks.get(s));
  const byPeak = active.toSorted((a, b) => (peaks.get(b) ?? 0) - (peaks.get(a) ?? 0));
  const parts = byPeak.slice(n);
  const kept = (ranked ? byPeak : active).filter((s) => !parts.includes(s));
  return parts.length === 0 ? kept : [...kept, { label: "Other", colour: colour("grey"), parts, at: (frame) => sum(parts, frame) }];
}

/**
 * Adds up the values that there are, and returns NaN if there is none.
 * @param {{ at: Column }[]} series
 * @param {number} frame
 */
export function sum(series, frame) {
  let total = NaN;
  for (const { at } of series) {
    const value = at(frame);
    if (!Number.isNaN(value)) total = (total || 0) + value;
  }
  return total;
}

/**
 * Stacks processes, or process names.
 * @template {Table} T
 * @param {Timeline} timeline
 * @param {Track<T>[]} tracks
 * @param {(track: Track<T>) => Column} values
 * @param {Column} whole has a value in the frames in which having no track means 0
 * @returns {Content}
 */
export function stack({ store, frames, frame: shown }, tracks, values, whole) {
  const all = tracks.map((track) => {
    const entity = store.entity(track.id);
    const label = entity.pid ? `${titleOf(store, track.id, shown)} (${entity.pid})` : entity.label;
    return { label, colour: colourOf(entity), at: values(track) };
  });
  const isEmpty = (/** @type {number} */ frame) => !Number.isNaN(whole(frame)) && !tracks.some((track) => track.has(frame));
  const byName = tracks.some((track) => store.entity(track.id).kind === "name");
  return {
    series: topSeries(all, store.settings.topN, frames, byName),
    stacked: (frame) => all.some(({ at }) => !Number.isNaN(at(frame))) || isEmpty(frame),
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
  const entity = store.entity(id);
  const after = (store.table("p").get(id)?.last ?? NaN) + 1;
  /** @type {Mark[]} */
  const marks = entity.started ? [{ time: entity.started, colour: colourOf(entity), kind: "start" }] : [];
  if (!Number.isNaN(store.host("cpu_pct")(after))) marks.push({ time: store.time(after), colour: colourOf(entity), kind: "exit" });
  return marks;
}
