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

const clockFormat = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
/** @type {Format} */
export const clock = (t) => clockFormat.format(t);

const dayFormat = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium" });
/** Names the day too, unless it is today. @type {Format} */
export const moment = (t) => (dayFormat.format(t) === dayFormat.format(Date.now()) ? clock(t) : `${dayFormat.format(t)} ${clock(t)}`);

/** Takes milliseconds. @type {Format} */
export function duration(ms) {
  const seconds = Math.round(ms / 1000);
  if (seconds < 120) return `${seconds} s`;
  return seconds < 7200 ? `${Math.round(seconds / 60)} min` : `${Math.round(seconds / 3600)} h`;
}

/** @param {(string | undefined)[]} parts */
export const joined = (...parts) => parts.filter(Boolean).join(" · ");
