import { download } from "./csv.js";
import { find, write } from "./dom.js";
import { clock } from "./format.js";
import { Link } from "./link.js";
import { GPUPanel, HostPanel } from "./panels.js";
import { Store } from "./store.js";
import { ProcessTable } from "./table.js";
import { followTheme } from "./theme.js";
import { Timeline } from "./timeline.js";

let scheduled = false;
function schedule() {
  if (!scheduled) requestAnimationFrame(draw);
  scheduled = true;
}

const store = new Store();
const timeline = new Timeline(store, schedule);
const link = new Link(store, () => {
  // A pause keeps its frames for one more window. A hidden tab draws nothing, so this cannot wait for draw.
  store.trim(store.time(store.last) - store.settings.window * (timeline.held ? 2 : 1));
  schedule();
});
const host = new HostPanel(timeline);
const table = new ProcessTable(timeline);
/** @type {Map<number, GPUPanel>} */
const gpus = new Map();
const spans = [...find("#spans").querySelectorAll("button")].map((button) => ({ button, span: Number(button.dataset.minutes) * 60000 }));

function draw() {
  scheduled = false;
  drawHeader();
  if (link.loading) return;
  const tracks = store.table("g");
  for (const [id, panel] of gpus) {
    if (tracks.has(id)) continue;
    panel.section.remove();
    gpus.delete(id);
  }
  for (const id of tracks.keys()) if (!gpus.has(id)) gpus.set(id, new GPUPanel(timeline, id));
  find("#no-gpus").hidden = gpus.size > 0 || store.times.length < 5;
  find("#simulated").hidden = ![...gpus.keys()].some((id) => store.entity(id).model?.startsWith("Simulated"));
  document.body.classList.toggle("many", gpus.size > 1);
  const panels = [host, ...gpus.values()];
  for (const panel of panels) panel.update();
  table.update();
  for (const chart of panels.flatMap((panel) => panel.charts).filter((chart) => chart.showing)) chart.draw();
}

function drawHeader() {
  const stale = !link.connected || link.silence > 0;
  const [tint, text] = !link.connected ? ["bad", "Disconnected, trying again"]
    : stale ? ["bad", `Stale: no data for ${Math.round(link.silence / 1000)} s`]
    : timeline.held ? ["warn", "Paused"] : ["good", "Live"];
  find("#status").className = `badge ${tint}`;
  write(find("#status"), text);
  document.body.classList.toggle("stale", stale && !timeline.held);
  document.title = `gpuproc ${store.settings.host}`;
  write(find("#host"), store.settings.host);
  write(find("#clock"), clock(timeline.cursor ?? timeline.range[1]));
  write(find("#pause"), timeline.held ? "Go live" : "Pause");
  const [from, to] = timeline.range;
  for (const { button, span } of spans) button.ariaPressed = String(span === to - from);
}

const pause = () => timeline.hold(timeline.held ? null : timeline.range);
/** @type {Record<string, () => void>} */
const keys = {
  p: pause,
  Escape() {
    timeline.point(null);
    timeline.hold(null);
  },
  ArrowLeft: () => timeline.nudge(-1),
  ArrowRight: () => timeline.nudge(1),
  "+": () => timeline.zoom(0.5),
  "=": () => timeline.zoom(0.5),
  "-": () => timeline.zoom(2),
};
spans.forEach(({ button, span }, i) => button.addEventListener("click", (keys[i + 1] = () => timeline.show(span))));
addEventListener("keydown", (event) => {
  if (!event.ctrlKey && !event.metaKey && !event.altKey) keys[event.key === "P" ? "p" : event.key]?.();
});
find("#pause").addEventListener("click", pause);
find("#download").addEventListener("click", () => download(timeline));
addEventListener("scroll", schedule);
addEventListener("resize", schedule);
setInterval(schedule, 1000);
followTheme(find("#theme"), schedule);
