// A tile per host, the worst first. Tiles are always of the present.
import { add, badge, find, meter, resize, set, write } from "./dom.js";
import { duration, joined, percent } from "./format.js";
import { healthBadge, lines, needsAttention } from "./readings.js";
import { linkTo } from "./route.js";
import { colour } from "./theme.js";
/** @import { Badge } from "./dom.js" */

/** @type {HostTile[]} */
const shown = [];

/** @param {Tile[]} tiles */
export function updateCluster(tiles) {
  const parent = find("#cluster");
  parent.hidden = tiles.length === 0;
  while (shown.length < tiles.length) shown.push(new HostTile(parent));
  while (shown.length > tiles.length) shown.pop()?.element.remove();
  const rank = (/** @type {Tile} */ tile) => ["note", "warn", "bad"].indexOf(stateOf(tile).tint);
  [...tiles].sort((a, b) => rank(b) - rank(a)).forEach((tile, i) => shown[i].update(tile));
}

/**
 * Returns the mean over the GPUs that have a value, and says so if some have none.
 * @param {(number | undefined)[]} values
 * @returns {[number, string]}
 */
function mean(values) {
  const known = values.filter((value) => value !== undefined);
  const value = known.reduce((sum, v) => sum + v, 0) / known.length;
  const partial = known.length > 0 && known.length < values.length;
  return [value / 100, percent(value) + (partial ? ` (${known.length} of ${values.length})` : "")];
}

/**
 * @param {Tile} tile
 * @returns {Badge}
 */
function stateOf({ silence, problems, minor, gpus }) {
  // A MIG instance without a health of its own has its card's.
  const healths = gpus.filter((gpu) => gpu.health || !gpu.label.includes("mig")).map((gpu) => healthBadge(gpu.health, gpu.reason));
  if (silence) return { tint: "bad", text: `No data for ${duration(silence)}` };
  if (healths.some((h) => h.tint === "bad")) return { tint: "bad", text: "Needs attention" };
  if ((problems && !minor) || healths.some(needsAttention)) return { tint: "warn", text: "Needs attention" };
  if (minor) return { tint: "note", text: "Held at rest" };
  return healthBadge(healths.length > 0 && healths.every((h) => h.tint === "good") ? "ok" : "");
}

class HostTile {
  /** @param {Element} parent */
  constructor(parent) {
    this.element = add(parent, "a", "tile");
    const identity = add(this.element, "div", "identity");
    const heading = add(identity, "div", "row");
    this.title = add(heading, "h2", "clip");
    this.count = add(heading, "span", "detail fill");
    this.state = add(heading, "span");
    this.holders = add(identity, "div", "holder");
    const meters = add(this.element, "div", "meters");
    this.utilization = meter(meters, "Utilization", "grey");
    this.real = meter(meters, "Real", "green");
    this.cells = add(this.element, "div", "cells");
    this.flags = add(this.element, "div", "findings");
    this.problems = add(this.element, "div", "sentences detail");
  }

  /** @param {Tile} tile */
  update(tile) {
    // What a silent host last said is not its present, but for what was wrong with it.
    const gpus = tile.silence ? tile.gpus.map(({ label }) => /** @type {TileGPU} */ ({ label })) : tile.gpus;
    const healths = tile.gpus.map((gpu) => healthBadge(gpu.health, gpu.reason));
    const state = stateOf(tile);
    set(this.element, "href", linkTo(tile.host));
    set(this.element, "class", `tile ${needsAttention(state) ? state.tint : ""}`);
    write(this.title, tile.host);
    const cards = new Set(gpus.map(({ label }) => label.replace(/-mig.*/, ""))).size;
    write(this.count, cards === 1 ? "1 GPU" : `${cards} GPUs`);
    badge(this.state, state);
    const holders = [...new Set(gpus.flatMap((gpu) => gpu.holder?.split(", ") ?? []))];
    write(this.holders, holders.join(", ") || (tile.silence ? "–" : "No known holder"));
    const working = gpus.filter((gpu) => !gpu.partitioned);
    this.utilization(...mean(working.map((gpu) => gpu.utilization)));
    this.real(...mean(working.map((gpu) => gpu.real)));

    resize(this.cells, gpus.length, () => add(this.cells, "span")).forEach((cell, i) => {
      const { label, holder, utilization = NaN, real = NaN } = gpus[i];
      const [busy, work] = [Math.max(utilization || 0, real || 0), real || 0];
      write(cell, label.replace(/^\d+-mig/, "m")); // A cell is too narrow for an instance's name.
      set(cell, "class", needsAttention(healths[i]) ? healths[i].tint : "");
      set(cell, "title", joined(`GPU ${label}`, holder, `utilization ${percent(utilization)}`, `real ${percent(real)}`, healths[i].text));
      const bar = `linear-gradient(to top, ${colour("green")} ${work}%, ${colour("grey")} 0 ${busy}%, transparent 0)`;
      cell.style.backgroundImage = Number.isNaN(utilization) ? "var(--unmeasured)" : bar;
    });
    const flags = tile.gpus.flatMap((gpu, i) =>
      [...[healths[i]].filter(needsAttention), ...lines(gpus[i].findings ?? "").map((text) => ({ tint: "note", text }))]
        .map(({ tint, text }) => ({ tint, text: `GPU ${gpu.label}: ${text}` })));
    resize(this.flags, flags.length, () => add(this.flags, "span")).forEach((element, i) => badge(element, flags[i]));
    write(this.problems, tile.problems?.join(" ") ?? "");
  }
}
