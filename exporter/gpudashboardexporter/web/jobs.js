import { add, find, resize, set, write } from "./dom.js";
import { chosenGPU, lines } from "./readings.js";
/** @import { Timeline } from "./timeline.js" */

/** The parts of a budget, in the order of its bar. */
const parts = ["compute", "communication", "transfer", "data_loading", "checkpoint", "host", "startup", "idle", "failed", "unmeasured"];

/** @param {string} key */
const wordsOf = (key) => key.replaceAll("_", " ");

/**
 * The history cuts a text that is too long, as that of a GPU with many jobs is.
 * @param {string} line
 * @returns {Verdict[]}
 */
function parse(line) {
  try {
    return [JSON.parse(line)];
  } catch {
    return [];
  }
}

/** @param {HTMLElement} list */
function addRow(list) {
  const row = add(list, "li");
  add(row, "b");
  const bar = add(row, "span", "budget");
  set(bar, "role", "img");
  for (const part of parts) add(bar, "i", part);
  add(row, "span", "cause");
  add(row, "span", "detail");
  return row;
}

/**
 * Shows each job of the host, or of the chosen GPU, with its cause and its budget, at the moment that is shown.
 * @param {Timeline} timeline
 * @param {boolean} ofHost whether one host is shown
 */
export function updateJobs(timeline, ofHost) {
  const { store, frame } = timeline;
  const gpus = ofHost ? chosenGPU(timeline)?.tracks ?? store.tracks("g", [frame, frame]) : [];
  const texts = new Set(gpus.flatMap((gpu) => lines(store.text(gpu, "jobs", frame))));
  const jobs = [...texts].flatMap(parse);
  const list = find("#jobs");
  resize(list, jobs.length, () => addRow(list)).forEach((row, i) => {
    const { name, cause, brief, advice = "", budget } = jobs[i];
    const [title, bar, heading, detail] = /** @type {HTMLElement[]} */ ([...row.children]);
    const shares = parts.filter((part) => budget[part]).map((part) => `${wordsOf(part)} ${budget[part]}%`).join(", ");
    write(title, name);
    set(bar, "title", shares);
    set(bar, "aria-label", shares);
    parts.forEach((part, k) => { /** @type {HTMLElement} */ (bar.children[k]).style.flexGrow = String(budget[part] ?? 0); });
    write(heading, brief);
    set(heading, "data-cause", cause);
    write(detail, cause === "gpu" ? "" : advice);
  });
}
