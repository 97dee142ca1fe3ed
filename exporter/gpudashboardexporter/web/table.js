import { add, find, paint, resize, write } from "./dom.js";
import { clock, percent, rate, size } from "./format.js";
import { processesOf, titleOf } from "./readings.js";
import { marksOf, sum } from "./series.js";
import { colourOf } from "./theme.js";
/** @import { Format } from "./format.js" */
/** @import { Timeline } from "./timeline.js" */
/** @import { Track } from "./track.js" */

const maxRows = 200;

/** @type {Format} */
const time = (t) => (Number.isNaN(t) ? "" : clock(t));
/** Columns with a format hold numbers. @type {[string, Format?][]} */
const columns = [["Process"], ["PID", String], ["User"], ["Job or pod"], ["Model"], ["GPU"],
  ["VRAM", size], ["GPU time", percent], ["CPU", percent], ["RAM", size],
  ["Disk read", rate], ["Written", rate], ["Started", time], ["Exited", time]];

/** The processes in view up to the cursor, as they were then. */
export class ProcessTable {
  order = columns.findIndex(([title]) => title === "VRAM");

  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    this.body = find("tbody");
    const row = add(find("thead"), "tr");
    add(row, "td");
    this.headings = columns.map(([title, format], i) => {
      const heading = add(row, "th", format ? "number" : "");
      add(heading, "button", "", title).addEventListener("click", () => {
        this.order = i;
        timeline.changed();
      });
      return heading;
    });
  }

  /** @param {Track<"g">[]} [chosen] */
  #rows(chosen) {
    const { store, frame } = this.timeline;
    const frames = [this.timeline.frames[0], frame];
    const gpus = store.tracks("g", frames);
    return processesOf(store, frames, chosen).map((track) => {
      const p = store.entity(track.id);
      const inView = gpus.flatMap((gpu) => {
        const use = store.table("u", gpu.id).get(track.id);
        return use?.within(frames) ? [{ gpu, use }] : [];
      });
      const uses = track.has(frame) ? inView.filter(({ use }) => use.has(frame)) : inView;
      /** @param {Columns["u"]} column */
      const overGPUs = (column) => sum(uses.map(({ use }) => ({ at: use.column(column) })), frame);
      /** @param {Columns["p"]} column */
      const own = (column) => track.column(column)(frame);
      const exited = marksOf(store, track.id).find((m) => m.kind === "exit" && m.time <= store.time(frame))?.time ?? NaN;
      const cells = [
        titleOf(store, track.id, frame), p.pid ?? NaN, p.user ?? "", p.holder ?? "", p.model ?? "",
        uses.map(({ gpu }) => store.entity(gpu.id).label).join(", "),
        overGPUs("vram_mib"), overGPUs("util_pct"), own("cpu_pct"), own("ram_mib"), own("disk_read_kib_s"), own("disk_write_kib_s"),
        p.started ?? NaN, exited,
      ];
      return { id: track.id, cells, gone: !track.has(frame), exited: !Number.isNaN(exited) };
    });
  }

  /** @param {Track<"g">[]} [chosen] */
  update(chosen) {
    /** @param {string | number} v */
    const rank = (v) => (Number.isNaN(v) ? -1 : Number(v));
    const numeric = columns[this.order][1];
    const rows = this.#rows(chosen).sort((a, b) => {
      const [x, y] = [a.cells[this.order], b.cells[this.order]];
      return Number(a.gone) - Number(b.gone) || (numeric ? rank(y) - rank(x) : String(x).localeCompare(String(y)));
    }).slice(0, maxRows);
    this.headings.forEach((heading, i) => (heading.ariaSort = i !== this.order ? null : numeric ? "descending" : "ascending"));
    resize(this.body, rows.length, () => {
      const row = add(this.body, "tr");
      add(add(row, "td"), "i", "swatch");
      for (const [title, format] of columns) add(row, "td", format ? "number" : "").dataset.title = title;
    }).forEach((row, i) => {
      row.classList.toggle("gone", rows[i].gone);
      row.classList.toggle("exited", rows[i].exited);
      paint(row.children[0].children[0], colourOf(this.timeline.store.entity(rows[i].id)));
      rows[i].cells.forEach((cell, k) => write(row.children[k + 1], columns[k][1]?.(Number(cell)) ?? String(cell)));
    });
  }
}
