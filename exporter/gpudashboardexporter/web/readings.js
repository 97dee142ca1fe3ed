// What a frame says of a GPU, a process or an engine, in the page's words.
import { duration, joined } from "./format.js";
import { route } from "./route.js";
import { colourOfBottleneck } from "./theme.js";
/** @import { Badge } from "./dom.js" */
/** @import { Store } from "./store.js" */
/** @import { Timeline } from "./timeline.js" */
/** @import { Track } from "./track.js" */

/** @param {string} text */
export const lines = (text) => text.split("\n").filter(Boolean);

/** @type {Partial<Record<string, string>>} */
const reasons = {
  gpu_lost: "Failed", needs_reset: "Needs a reset", row_remap_failure: "Row remap failed", ecc_uncorrected: "ECC error", xid: "Xid error",
  sensors_failed: "Sensors fail", power_brake: "Power brake", hw_slowdown: "Hardware slowdown", low_clock: "Low clock",
  link_degraded: "Link degraded", pcie_replay: "PCIe replays",
  row_remap_uncorrected: "Few spare rows", row_remap_corrected: "Few spare rows",
  gpu_temperature: "Too hot", memory_temperature: "Memory too hot", thermal_slowdown: "Slowed by heat",
};

/**
 * @param {string} level
 * @param {string} reason
 * @returns {Badge}
 */
export function healthBadge(level = "", reason = "") {
  if (level === "") return { tint: "", text: "Health unknown" };
  if (level === "ok") return { tint: "good", text: "Healthy" };
  return { tint: level === "crit" ? "bad" : "warn", text: reasons[reason] ?? (reason.replaceAll("_", " ") || level) };
}

/** @param {Badge} health */
export const needsAttention = ({ tint }) => tint === "bad" || tint === "warn";

/**
 * @param {Store} store
 * @param {Track<"g">} gpu
 * @param {number} frame
 * @returns {Badge}
 */
export function healthOf(store, gpu, frame) {
  if (!gpu.has(frame)) return { tint: "", text: "Not measured" };
  const [level, age] = [store.text(gpu, "health", frame), gpu.column("age_s")(frame)];
  const silent = level === "" && age > 0 && Number.isNaN(gpu.column("util_pct")(frame));
  if (silent) return { tint: "warn", text: `No answer for ${duration(1000 * age)}` };
  return healthBadge(level, store.text(gpu, "health_reason", frame));
}

/**
 * Returns the GPUs in view by their labels. A label has several if its GPU was replaced, or failed before it gave its UUID.
 * @param {Timeline} timeline
 */
export function gpusInView({ store, frames }) {
  const label = (/** @type {Track<"g">} */ gpu) => store.entity(gpu.id).label;
  const rank = (/** @type {Track<"g">} */ gpu) => label(gpu).replace(/\d+/g, (digits) => digits.padStart(6, "0"));
  const gpus = store.tracks("g", frames).sort((a, b) => (rank(a) === rank(b) ? b.last - a.last : rank(a) < rank(b) ? -1 : 1));
  return [...new Set(gpus.map(label))].map((name) => ({ label: name, tracks: gpus.filter((gpu) => label(gpu) === name) }));
}

/**
 * The class of each frame. A bottleneck other than the class's usual one is named too.
 * @param {Hello} settings
 * @param {Track<"g">} gpu
 * @returns {(frame: number) => { label: string, colour: string } | undefined}
 */
export function workloadOf({ classes, dictionaries }, gpu) {
  const [classAt, bottleneckAt, utilization] = [gpu.column("class"), gpu.column("bottleneck"), gpu.column("util_pct")];
  const bottlenecks = dictionaries.bottleneck ?? [];
  const workloads = (dictionaries.class ?? []).map((name) => {
    const { label = name, bottleneck: usual = "" } = classes.find((c) => c.name === name) ?? {};
    const plain = { label, colour: colourOfBottleneck(usual) };
    const others = bottlenecks.map((b) => (b === usual ? plain : { label: `${label}, ${b}-bound`, colour: colourOfBottleneck(b) }));
    return { name, plain, others };
  });
  return (frame) => {
    const workload = workloads[classAt(frame)];
    if (workload?.name === "unknown" && Number.isNaN(utilization(frame))) return undefined;
    return workload?.others[bottleneckAt(frame)] ?? workload?.plain;
  };
}

/**
 * Returns the title that a process had in a frame, or else its last, with its rank.
 * @param {Store} store
 * @param {number} id
 * @param {number} frame
 */
export function titleOf(store, id, frame) {
  const { label, rank } = store.entity(id);
  return `${store.text(store.table("p").get(id), "title", frame) || label}${rank ? ` [rank ${rank}]` : ""}`;
}

/**
 * Whether an engine has a process on a GPU in some frames.
 * @param {Store} store
 * @param {Track<"e">} engine
 * @param {Track<"g">} gpu
 * @param {number[]} frames the first and the last
 */
export function runsOn(store, engine, gpu, frames) {
  const server = store.entity(engine.id).serverPid ?? NaN;
  return store.tracks("u", frames, gpu.id).map((use) => store.entity(use.id)).some((p) => p.serverPid === server || p.pid === server);
}

/**
 * Returns the processes in some frames. Of chosen GPUs, they are those on them, and those on no GPU that work with these.
 * @param {Store} store
 * @param {number[]} frames the first and the last
 * @param {Track<"g">[]} [chosen]
 */
export function processesOf(store, frames, chosen) {
  const all = store.tracks("p", frames);
  if (!chosen) return all;
  const usersOf = (/** @type {Track<"g">[]} */ gpus) => gpus.flatMap((gpu) => store.tracks("u", frames, gpu.id).map((use) => use.id));
  const [here, anywhere] = [usersOf(chosen), usersOf(store.tracks("g", frames))];
  return all.filter(({ id }) => (anywhere.includes(id) ? here.includes(id) : here.some((user) => worksWith(store.entity(id), store.entity(user)))));
}

/**
 * @param {Entity} p a process on no GPU
 * @param {Entity} user one on a GPU
 */
function worksWith(p, user) {
  if (p.serverPid || user.serverPid) return (p.serverPid ?? p.pid) === user.serverPid;
  if (p.rank && p.rank !== user.rank) return false;
  return p.holder === user.holder && (p.holder !== undefined || (p.user === user.user && p.label.startsWith(user.label)));
}

/**
 * Returns the GPU in view that the address names, if any.
 * @param {Timeline} timeline
 */
export const chosenGPU = (timeline) => gpusInView(timeline).find(({ label }) => label === route().gpu);

/** @param {Entity} engine */
export const engineName = ({ label, model }) => joined(label || "engine", model);
