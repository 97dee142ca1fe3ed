import { Track } from "./track.js";

/** @type {Hello} */
export const noHello = { host: "", hosts: 0, source: {}, window: 900000, topN: 12, classes: [], columns: {}, dictionaries: {}, texts: [] };

/** One host's history. Frames are numbered from the first that the page got, so earlier ones are negative. */
export class Store {
  /** @type {Map<number, Entity>} */
  entities = new Map();
  /** times[0] is frame number first. @type {number[]} */
  times = [];
  first = 0;
  /** Whether earlier frames have yet to come. */
  loading = true;
  /** Tracks by table and entity. The table u is split by GPU. @type {Map<string, Map<number, Track<any>>>} */
  #tables = new Map();
  #firstFollowsGap = false;

  /** @param {Hello} settings */
  constructor(settings) {
    this.settings = settings;
  }

  get last() {
    return this.first + this.times.length - 1;
  }

  /** @param {number} frame */
  time(frame) {
    return this.times[frame - this.first] ?? NaN;
  }

  /**
   * Returns the last frame at or before a time, or else the first.
   * @param {number} time
   */
  frameAt(time) {
    let [low, high] = [0, this.times.length - 1];
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if (this.times[middle] <= time) low = middle;
      else high = middle - 1;
    }
    return this.first + low;
  }

  /**
   * @template {Table} T
   * @param {T} name
   * @param {number} [gpu] whose processes, for the table u
   * @returns {Map<number, Track<T>>}
   */
  table(name, gpu) {
    const key = name + (gpu ?? "");
    const table = this.#tables.get(key) ?? new Map();
    this.#tables.set(key, table);
    return table;
  }

  /**
   * Returns the tracks that reach into some frames, in the order in which the server met them.
   * @template {Table} T
   * @param {T} name
   * @param {number[]} frames the first and the last
   * @param {number} [gpu]
   */
  tracks(name, frames, gpu) {
    return [...this.table(name, gpu).values()].filter((track) => track.within(frames)).sort((a, b) => a.id - b.id);
  }

  /**
   * @param {Columns["s"]} name
   * @returns {Column}
   */
  host(name) {
    return this.table("s").get(0)?.column(name) ?? (() => NaN);
  }

  /** @param {number} id */
  entity(id) {
    return this.entities.get(id) ?? /** @type {Entity} */ ({ id, ordinal: 0, kind: "process", key: "", label: "unnamed" });
  }

  /**
   * Returns the word or the text that a cell stands for, or nothing if it was not measured.
   * @param {string} column
   * @param {number} cell
   */
  word(column, cell) {
    if (!this.settings.texts.includes(column)) return this.settings.dictionaries[column]?.[cell];
    return cell === 0 ? "" : this.entities.get(cell)?.key;
  }

  /**
   * @template {Table} T
   * @param {Track<T> | undefined} track
   * @param {Columns[T]} column
   * @param {number} frame
   */
  text(track, column, frame) {
    return this.word(column, track?.column(column)(frame) ?? NaN) ?? "";
  }

  /**
   * In place of each gap goes a frame without rows, which no line crosses.
   * @param {Update} update
   */
  apply(update) {
    this.loading = update.more ?? false;
    for (const entity of update.subjects) this.entities.set(entity.id, entity);
    if (update.earlier) {
      this.#prepend(update.frames);
      return;
    }
    for (const frame of update.frames) {
      if (this.times.length === 0) this.#firstFollowsGap = frame.gap ?? false;
      else if (frame.gap) this.times.push(this.time(this.last) + 1);
      this.times.push(frame.t);
      this.#put(this.last, frame);
    }
  }

  /** @param {Frame[]} frames */
  #prepend(frames) {
    const times = [];
    for (const frame of frames.toReversed()) {
      if (this.#firstFollowsGap) times.push(frame.t + 1);
      times.push(frame.t);
      this.#put(this.first - times.length, frame);
      this.#firstFollowsGap = frame.gap ?? false;
    }
    this.first -= times.length;
    this.times = times.reverse().concat(this.times);
  }

  /**
   * @param {number} number
   * @param {Frame} frame
   */
  #put(number, frame) {
    const gpuCell = 1 + (this.settings.columns.u ?? []).indexOf("gpu");
    for (const name of /** @type {const} */ (["g", "p", "u", "n", "e", "s"])) {
      const whole = this.table(name);
      for (const row of frame[name]) {
        const table = name === "u" ? this.table(name, Number(row[gpuCell])) : whole;
        if (!table.has(row[0])) table.set(row[0], new Track(row[0], number, this.settings.columns[name] ?? []));
        table.get(row[0])?.set(number, row);
      }
    }
  }

  /**
   * Drops the frames before a time, and the entities that only those had. The server sends one again if it comes back.
   * @param {number} time
   */
  trim(time) {
    const keep = this.frameAt(time);
    this.times.splice(0, keep - this.first);
    this.first = keep;
    const used = new Set();
    for (const [key, table] of this.#tables) {
      for (const track of table.values()) {
        if (track.last < keep) {
          table.delete(track.id);
          continue;
        }
        track.first = Math.max(track.first, keep);
        used.add(track.id);
        for (const at of track.names.filter((name) => this.settings.texts.includes(name)).map((name) => track.column(name))) {
          for (let frame = track.first; frame <= track.last; frame++) used.add(at(frame));
        }
      }
      if (table.size === 0) this.#tables.delete(key);
    }
    for (const id of this.entities.keys()) if (!used.has(id)) this.entities.delete(id);
  }

  copy() {
    const copy = new Store(this.settings);
    copy.entities = new Map(this.entities);
    copy.times = [...this.times];
    copy.first = this.first;
    copy.loading = this.loading;
    for (const [key, table] of this.#tables) copy.#tables.set(key, new Map([...table].map(([id, track]) => [id, track.copy()])));
    return copy;
  }
}
