/** @typedef {(value: number) => string} Format */

const dash = "–";

/**
 * @param {string} unit
 * @returns {Format}
 */
export const plain = (unit) => (v) => (Number.isNaN(v) ? dash : String(+v.toFixed(v < 10 ? 1 : 0)) + unit);

export const percent = plain("%");

/**
 * @param {string[]} units
 * @returns {Format}
 */
const binary = (units) => (v) => {
  if (Number.isNaN(v) || v === 0) return v === 0 ? "0" : dash;
  const step = Math.max(0, Math.min(Math.floor(Math.log2(v * 1.024) / 10), units.length - 1));
  const scaled = v / 1024 ** step;
  return `${+scaled.toFixed(scaled < 100 ? 1 : 0)} ${units[step]}`;
};

/** Takes MiB. */
export const size = binary(["MiB", "GiB", "TiB"]);
/** Takes KiB/s. */
export const rate = binary(["KiB/s", "MiB/s", "GiB/s", "TiB/s"]);

// Intl is avoided here and in sorting, since loading its data delays the first drawing.
/** @type {Format} */
export const clock = (t) => new Date(t).toTimeString().slice(0, 8);

const day = (/** @type {number} */ t) => new Date(t).toDateString().slice(4);
/** Names the day too, unless it is today. @type {Format} */
export const moment = (t) => (day(t) === day(Date.now()) ? clock(t) : `${day(t)}, ${clock(t)}`);

/** Takes milliseconds. @type {Format} */
export function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** @param {(string | undefined)[]} parts */
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
