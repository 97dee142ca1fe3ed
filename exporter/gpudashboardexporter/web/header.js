import { download } from "./csv.js";
import { badge, find, write } from "./dom.js";
import { duration, joined, moment } from "./format.js";
import { route } from "./route.js";
/** @import { Badge } from "./dom.js" */
/** @import { Link } from "./link.js" */
/** @import { Timeline } from "./timeline.js" */

/**
 * Says whether data is coming. Only the tint "good" means live.
 * @param {Link} link
 * @returns {Badge}
 */
function feedState({ state, refusal, silence, store, hello: { source, tiles } }) {
  if (state === "connecting") return { tint: "", text: "Connecting" };
  if (state === "lost") return { tint: "bad", text: refusal ? "Turned away, trying again" : "Disconnected, trying again" };
  if (source.recorded) return { tint: "note", text: source.ended ? "Replay ended" : "Replay" };
  if (!tiles && store.times.length === 0) return { tint: "", text: "Waiting for data" };
  const shortest = tiles ? Math.min(...tiles.map((tile) => tile.silence ?? 0)) : silence;
  return shortest > 0 ? { tint: "bad", text: `Stale: no data for ${duration(shortest)}` } : { tint: "good", text: "Live" };
}

/** The page's first lines: what it shows, whether that is live, and the controls. */
export class Header {
  #spans = [...find("#spans").querySelectorAll("button")].map((button) => ({ button, span: Number(button.dataset.minutes) * 60000 }));

  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    /** @type {Record<string, () => void>} */
    const buttons = {
      pause: () => timeline.togglePause(),
      earlier: () => timeline.pan(-0.5),
      later: () => timeline.pan(0.5),
      "zoom-in": () => timeline.zoom(0.5),
      "zoom-out": () => timeline.zoom(2),
      download: () => download(timeline),
    };
    for (const [id, action] of Object.entries(buttons)) find(`#${id}`).addEventListener("click", action);

    /** @type {Record<string, (shift: boolean) => void>} */
    const keys = {
      p: buttons.pause, P: buttons.pause, "+": buttons["zoom-in"], "=": buttons["zoom-in"], "-": buttons["zoom-out"],
      Escape: () => timeline.goLive(),
      ArrowLeft: (shift) => (shift ? buttons.earlier() : timeline.nudge(-0.01)),
      ArrowRight: (shift) => (shift ? buttons.later() : timeline.nudge(0.01)),
    };
    this.#spans.forEach(({ button, span }, i) => {
      keys[i + 1] = () => timeline.show(span);
      button.addEventListener("click", () => timeline.show(span));
    });
    addEventListener("keydown", (event) => {
      const scrollsTable = event.key.startsWith("Arrow") && event.target === find(".scroll");
      if (!event.ctrlKey && !event.metaKey && !event.altKey && !scrollsTable) keys[event.key]?.(event.shiftKey);
    });
  }

  /** @param {boolean} cluster whether the tiles of several hosts are shown */
  update(cluster) {
    const { link, held, cursor, store, range: [from, to] } = this.timeline;
    const { hello } = link;
    const feed = feedState(link);
    const time = moment(this.timeline.moment);
    const past = held ? `Paused at ${time}` : cursor === null ? "" : `Showing ${time}`;
    badge(find("#status"), past ? { tint: "warn", text: joined(past, feed.tint === "good" ? "" : feed.text) } : feed);
    document.body.classList.toggle("stale", feed.tint === "bad" && !held);
    document.body.classList.toggle("paused", held !== null);

    const name = cluster ? `${hello.hosts} hosts` : (held ? store.settings.host : hello.host);
    document.title = `gpuproc ${name}`;
    write(find("#host"), name);
    write(find("#source"), hello.source.name ? `from ${hello.source.name}` : "");
    write(find("#clock"), cluster || past || store.times.length === 0 ? "" : time);
    find("#all-hosts").hidden = cluster || (hello.hosts < 2 && !route().host);
    const gpus = [...store.table("g").keys()].map((id) => store.entity(id));
    const simulated = cluster ? hello.tiles?.some((tile) => tile.simulated) : gpus.some((gpu) => gpu.model?.startsWith("Simulated"));
    find("#simulated").hidden = !simulated;

    find("#controls").hidden = find("#pause").hidden = cluster;
    write(find("#pause"), held ? "Go live" : "Pause");
    find("#download").toggleAttribute("disabled", this.timeline.loading);
    for (const { button, span } of this.#spans) button.ariaPressed = String(Math.abs(span - (to - from)) < 1);
  }
}
