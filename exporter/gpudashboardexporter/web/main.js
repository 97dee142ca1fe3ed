import { updateCluster } from "./cluster.js";
import { find } from "./dom.js";
import { Header } from "./header.js";
import { HostView } from "./host_view.js";
import { updateJobs } from "./jobs.js";
import { Link } from "./link.js";
import { updateProblems } from "./problems.js";
import { route } from "./route.js";
import { followTheme } from "./theme.js";
import { Timeline } from "./timeline.js";

let scheduled = false;
function schedule() {
  if (!scheduled) requestAnimationFrame(draw);
  scheduled = true;
}

/** While the history comes in, drawing it after each message would only delay the rest. */
const loadingPause = 250;
let drawnAt = -Infinity;
let drawnWhole = false;
let navigated = false;

const link = new Link(() => {
  timeline.trim(); // a hidden tab draws nothing, so this cannot wait for draw
  if (timeline.held) return; // once a second is enough for its badge
  if (!link.store.loading || drawnWhole === timeline.loading || performance.now() - drawnAt > loadingPause) schedule();
});
const timeline = new Timeline(link, schedule);
const header = new Header(timeline);
const view = new HostView(timeline);

function draw() {
  scheduled = false;
  const tiles = timeline.held ? undefined : link.hello.tiles;
  const hasData = !tiles && timeline.store.times.length > 0;
  header.update(tiles !== undefined);
  updateProblems(timeline, hasData);
  updateJobs(timeline, hasData);
  updateCluster(tiles ?? []);
  find("#host-view").hidden = !hasData;
  if (hasData) view.update();
  if (navigated) keepFocus();
  if (!hasData) return;
  drawnAt = performance.now();
  drawnWhole = !timeline.loading;
  markOnce("first drawing");
  if (drawnWhole) markOnce("view drawn");
  if (!timeline.store.loading) markOnce("history loaded");
}

/** A link that was followed may have gone with its view. The focus then goes to the first link of the new one. */
function keepFocus() {
  const focused = document.activeElement;
  if (focused === document.body || !focused?.checkVisibility()) {
    const next = [...document.querySelectorAll("#chooser [aria-current], .tile")].find((link) => link.checkVisibility());
    if (!(next instanceof HTMLElement)) return;
    next.focus({ preventScroll: true });
  }
  navigated = false;
}

/** @param {string} name for the browser's profiler and for test/bench */
function markOnce(name) {
  if (performance.getEntriesByName(name).length === 0) performance.mark(name);
}

let host = route().host;
addEventListener("hashchange", () => {
  if (route().host !== host) {
    host = route().host;
    timeline.goLive();
    link.open(host);
  }
  timeline.hover = timeline.pointer = null;
  navigated = true;
  scrollTo(0, 0);
  schedule();
});
addEventListener("scroll", schedule);
addEventListener("resize", schedule);
setInterval(schedule, 1000);
followTheme(find("#theme"), schedule);
link.open(host);
