import { add, badge, find, resize, set, write } from "./dom.js";
import { healthOf, lines, needsAttention } from "./readings.js";
import { linkToGPU } from "./route.js";
/** @import { Timeline } from "./timeline.js" */

/**
 * Says what is wrong: with the page's source now, and with the host and its GPUs at the moment that is shown.
 * @param {Timeline} timeline
 * @param {boolean} ofHost whether one host is shown
 */
export function updateProblems(timeline, ofHost) {
  const { link, store, frame } = timeline;
  const sentences = link.state === "lost" ? lines(link.refusal) : [...link.hello.trouble ?? []];
  const gpus = ofHost ? store.tracks("g", [frame, frame]) : [];
  if (ofHost) sentences.push(...lines(store.text(store.table("s").get(0), "problems", frame)));
  sentences.push(...gpus.flatMap((gpu) => lines(store.text(gpu, "advice", frame))));
  const list = find("#sentences");
  resize(list, sentences.length, () => add(list, "li")).forEach((item, i) => write(item, sentences[i]));

  const flags = gpus.flatMap((gpu) => {
    const findings = lines(store.text(gpu, "findings", frame)).map((text) => ({ tint: "note", text }));
    const health = [healthOf(store, gpu, frame)].filter(needsAttention);
    return [...health, ...findings].map((flag) => ({ ...flag, gpu: store.entity(gpu.id).label }));
  });
  const row = find("#flags");
  resize(row, flags.length, () => add(row, "a")).forEach((element, i) => {
    badge(element, { tint: flags[i].tint, text: `GPU ${flags[i].gpu}: ${flags[i].text}` });
    set(element, "href", linkToGPU(flags[i].gpu));
  });

  const box = find("#problems");
  const calm = sentences.length + flags.length === 0;
  // A box that shrank or went under the mouse would move the chart that is being pointed at.
  const steady = timeline.hover !== null;
  box.style.height = steady ? `${box.offsetHeight}px` : "";
  if (!steady) box.hidden = calm;
}
