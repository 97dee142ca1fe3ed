// The history, as columns. Frames are numbered from the first that the page got.

/**
 * One entity's rows. NaN was not measured.
 * @template {Table} T
 */
export class Track {
  /**
   * @param {number} id
   * @param {number} first its first frame
   * @param {string[]} names of its columns
   */
  constructor(id, first, names) {
    this.id = id;
    this.first = first;
    this.names = names;
    /** @type {number[][]} */
    this.columns = names.map(() => []);
  }

  /** Its latest frame. */
  get last() {
    return this.first + this.columns[0].length - 1;
  }

  /**
   * @param {number} frame
   * @param {Row} row
   */
  add(frame, row) {
    for (let i = 0; i < this.columns.length; i++) {
      const column = this.columns[i];
      while (column.length < frame - this.first) column.push(NaN);
      column.push(row[i + 1] ?? NaN);
    }
  }

  /**
   * @param {Columns[T]} name
   * @returns {(frame: number) => number}
   */
  column(name) {
    const values = this.columns[this.names.indexOf(name)] ?? [];
    return (frame) => (frame >= this.first ? values[frame - this.first] ?? NaN : NaN);
  }
}

export class Store {
  /** @type {Hello} */
  settings = { host: "", window: 900000, topN: 12, classes: [], columns: {}, dictionaries: {} };
  /** @type {Map<number, Entity>} */
  entities = new Map();
  /** times[0] is frame number first. @type {number[]} */
  times = [];
  first = 0;
  /** After how many milliseconds without a frame the data is stale. */
  overdue = Infinity;
  /** Tracks by table and entity. The table u is split by GPU. @type {Map<string, Map<number, Track<any>>>} */
  #tables = new Map();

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

  /** @param {Update} update */
  apply(update) {
    if (update.reset) {
      this.times = [];
      this.entities.clear();
      this.#tables.clear();
    }
    this.overdue = update.overdue ?? Infinity;
    for (const entity of update.subjects) this.entities.set(entity.id, entity);
    for (const frame of update.frames) this.#add(frame);
  }

  /** @param {Frame} frame */
  #add(frame) {
    // A frame without rows keeps lines from crossing a gap.
    if (frame.gap && this.times.length > 0) this.times.push(this.time(this.last) + 1);
    this.times.push(frame.t);
    for (const name of /** @type {const} */ (["g", "p", "n", "e", "s"])) {
      const table = this.table(name);
      for (const row of frame[name]) this.#put(table, name, row);
    }
    const gpuCell = 1 + (this.settings.columns.u ?? []).indexOf("gpu");
    for (const row of frame.u) this.#put(this.table("u", Number(row[gpuCell])), "u", row);
  }

  /**
   * @param {Map<number, Track<any>>} table
   * @param {Table} name
   * @param {Row} row
   */
  #put(table, name, row) {
    const track = table.get(row[0]) ?? new Track(row[0], this.last, this.settings.columns[name] ?? []);
    table.set(track.id, track);
    track.add(this.last, row);
  }

  /**
   * Drops what came before a time, once that is worth the copying.
   * @param {number} time
   */
  trim(time) {
    const keep = this.frameAt(time);
    if (keep - this.first < 200) return;
    this.times.splice(0, keep - this.first);
    this.first = keep;
    for (const table of this.#tables.values()) {
      for (const track of table.values()) {
        if (track.last < keep) table.delete(track.id);
        for (const column of track.columns) column.splice(0, keep - track.first);
        track.first = Math.max(track.first, keep);
      }
    }
  }

  /** @param {number} id */
  entity(id) {
    return this.entities.get(id) ?? /** @type {Entity} */ ({ id, ordinal: 0, kind: "process", key: "", label: "unnamed" });
  }
}
