import { add, find, isShowing, reconcile, resize, set, write } from "./dom.js";
import { EnginePanel, enginesInView } from "./engine_panel.js";
import { GPUPanel } from "./gpu_panel.js";
import { HostPanel } from "./host_panel.js";
import { GPUTile } from "./overview.js";
import { chosenGPU, gpusInView, runsOn } from "./readings.js";
import { linkToGPU, route } from "./route.js";
import { ProcessTable } from "./table.js";
/** @import { Timeline } from "./timeline.js" */

/** One host: the overview of its GPUs or the charts of the chosen ones, then its engines, itself and its processes. */
export class HostView {
  /** @type {Map<string, GPUTile>} */
  #tiles = new Map();
  /** @type {Map<string, GPUPanel>} */
  #gpus = new Map();
  /** @type {Map<string, EnginePanel>} */
  #engines = new Map();

  /** @param {Timeline} timeline */
  constructor(timeline) {
    this.timeline = timeline;
    this.host = new HostPanel(timeline);
    this.table = new ProcessTable(timeline);
  }

  update() {
    const { timeline } = this;
    const { store, frame, frames } = timeline;
    const all = gpusInView(timeline);
    const chosen = route().gpu;
    const one = chosenGPU(timeline);
    const overview = !one && chosen !== "all";
    // The charts of a host's only GPU need no click.
    const charted = one ? one.tracks : !overview || all.length === 1 ? all.flatMap(({ tracks }) => tracks) : [];
    this.#updateChooser(all.map(({ label }) => label), overview ? "" : chosen);
    document.body.classList.toggle("many", charted.length > 2);

    const current = overview ? all.map(({ tracks }) => tracks.find((gpu) => gpu.has(frame)) ?? tracks[0]) : [];
    const [tileBox, gpuBox, engineBox] = [find("#overview"), find("#gpus"), find("#engines")];
    const keyOf = (/** @type {{ id: number }} */ { id }) => store.entity(id).key;
    const engines = enginesInView(timeline).filter((engine) => !one || one.tracks.some((gpu) => runsOn(store, engine, gpu, frames)));
    tileBox.dataset.count = String(Math.min(current.length, 4));
    const tiles = reconcile(this.#tiles, current.map((gpu) => store.entity(gpu.id).label), () => new GPUTile(tileBox, timeline));
    const gpuPanels = reconcile(this.#gpus, charted.map(keyOf), () => new GPUPanel(gpuBox, timeline));
    const enginePanels = reconcile(this.#engines, engines.map(keyOf), () => new EnginePanel(engineBox, timeline));

    tiles.forEach((tile, i) => tile.update(current[i]));
    gpuPanels.forEach((panel, i) => panel.update(charted[i]));
    enginePanels.forEach((panel, i) => panel.update(engines[i]));
    this.host.update();
    this.table.update(one?.tracks);

    tiles.forEach((tile, i) => tile.draw(current[i]));
    const charts = [...gpuPanels, ...enginePanels, this.host].flatMap((panel) => panel.charts);
    for (const chart of charts.filter(({ figure }) => isShowing(figure))) chart.draw();
  }

  /**
   * @param {string[]} labels
   * @param {string} chosen
   */
  #updateChooser(labels, chosen) {
    const chooser = find("#chooser");
    const choices = [["", "Overview"], ...labels.map((label) => [label, `GPU ${label}`]), ["all", "All charts"]];
    chooser.hidden = chosen === "";
    resize(chooser, choices.length, () => add(chooser, "a")).forEach((element, i) => {
      const [gpu, text] = choices[i];
      write(element, text);
      set(element, "href", linkToGPU(gpu));
      element.ariaCurrent = gpu === chosen ? "page" : null;
    });
  }
}
