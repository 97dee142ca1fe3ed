import { add, find, paint, resize, write } from "./dom.js";
import { clock, percent, rate, size } from "./format.js";
import { marksOf } from "./panels.js";
import { colourOf } from "./theme.js";
/** @import { Format } from "./format.js" */
/** @import { Timeline } from "./timeline.js" */

const maxRows = 200;

/** @type {Format} */
const time = (t) => (Number.isNaN(t) ? "" : clock(t));
/** Columns with a format hold numbers. @type {[string, Format?][]} */
const columns = [["Process"], ["PID", String], ["User"], ["Job or pod"], ["Model"], ["GPU"],
  ["VRAM", size], ["GPU time", percent], ["CPU", percent], ["RAM", size],
  ["Disk read", rate], ["Written", rate], ["Started", time], ["Exited", time]];

/** The processes in view, with their values at the cursor. */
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

  #rows() {
    const { store, frame, frames } = this.timeline;
    const gpus = [...store.table("g").keys()];
    return [...store.table("p").values()].filter((t) => t.last >= frames[0] && t.first <= frames[1]).map((track) => {
      const p = store.entity(track.id);
      const uses = gpus.flatMap((gpu) => {
        const use = store.table("u", gpu).get(track.id);
        return use && use.last >= frames[0] ? [{ gpu: store.entity(gpu).label, use }] : [];
      });
      /** @param {Columns["u"]} column */
      const overGPUs = (column) =>
        uses.map(({ use }) => use.column(column)(frame)).reduce((sum, v) => (Number.isNaN(v) ? sum : (sum || 0) + v), NaN);
      /** @param {Columns["p"]} column */
      const own = (column) => track.column(column)(frame);
      const cells = [
        p.label, p.pid ?? NaN, p.user ?? "", p.holder ?? "", p.model ?? "", uses.map((u) => u.gpu).join(", "),
        overGPUs("vram_mib"), overGPUs("util_pct"), own("cpu_pct"), own("ram_mib"), own("disk_read_kib_s"), own("disk_write_kib_s"),
        p.started ?? NaN, marksOf(store, track.id).find((m) => m.exit)?.time ?? NaN,
      ];
      return { id: track.id, cells, gone: frame < track.first || frame > track.last };
    });
  }

  update() {
    /** @param {string | number} v */
    const rank = (v) => (Number.isNaN(v) ? -1 : Number(v));
    const numeric = columns[this.order][1];
    const rows = this.#rows().sort((a, b) => {
      const [x, y] = [a.cells[this.order], b.cells[this.order]];
      return Number(a.gone) - Number(b.gone) || (numeric ? rank(y) - rank(x) : String(x).localeCompare(String(y)));
    }).slice(0, maxRows);
    this.headings.forEach((heading, i) => (heading.ariaSort = i !== this.order ? null : numeric ? "descending" : "ascending"));
    resize(this.body, rows.length, () => {
      const row = add(this.body, "tr");
      add(add(row, "td"), "i", "swatch");
      for (const [, format] of columns) add(row, "td", format ? "number" : "");
    }).forEach((row, i) => {
      row.classList.toggle("gone", rows[i].gone);
      paint(row.children[0].children[0], colourOf(this.timeline.store.entity(rows[i].id)));
      rows[i].cells.forEach((cell, k) => write(row.children[k + 1], columns[k][1]?.(Number(cell)) ?? String(cell)));
    });
  }
}
