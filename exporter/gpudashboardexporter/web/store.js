// The history, as columns. Frames are numbered from the first that the page got.

/** One subject's rows. NaN was not measured. */
export class Track {
  /**
   * @param {number} id
   * @param {number} first its first frame
   */
  constructor(id, first) {
    this.id = id;
    this.first = first;
    /** @type {number[][]} */
    this.columns = [];
  }

  /** Its latest frame. */
  get last() {
    return this.first + this.columns[0].length - 1;
  }

  /**
   * @param {number} frame
   * @param {Row} row
   * @param {number} from the row's first cell
   */
  add(frame, row, from) {
    for (let i = from; i < row.length; i++) {
      const column = (this.columns[i - from] ??= []);
      while (column.length < frame - this.first) column.push(NaN);
      column.push(row[i] ?? NaN);
    }
  }

  /**
   * @param {number} column
   * @returns {(frame: number) => number}
   */
  column(column) {
    const values = this.columns[column] ?? [];
    return (frame) => (frame >= this.first ? values[frame - this.first] ?? NaN : NaN);
  }
}

export class Store {
  /** @type {Hello} */
  settings = { host: "", window: 900000, topN: 12, classes: [] };
  /** @type {Map<number, Subject>} */
  subjects = new Map();
  /** times[0] is frame number first. @type {number[]} */
  times = [];
  first = 0;
  /** The usual distance of two frames. */
  step = Infinity;
  /** Tracks by kind and subject, and those of processes on a GPU by the GPU's id. @type {Map<string, Map<number, Track>>} */
  tables = new Map();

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

  /** @param {string} name g, p, n, e, s, or u and a GPU's id */
  table(name) {
    const table = this.tables.get(name) ?? new Map();
    this.tables.set(name, table);
    return /** @type {Map<number, Track>} */ (table);
  }

  /** @param {Update} update */
  take(update) {
    if (update.reset) {
      this.times = [];
      this.step = Infinity;
      this.subjects.clear();
      this.tables.clear();
    }
    for (const subject of update.subjects) this.subjects.set(subject.id, subject);
    for (const frame of update.frames) this.#add(frame);
  }

  /** @param {Frame} frame */
  #add(frame) {
    const before = this.time(this.last);
    const distance = frame.t - before;
    // A frame without rows keeps lines from crossing a gap.
    if (distance > 3 * this.step + 500) this.times.push(before + this.step);
    if (distance > 0) this.step = this.step === Infinity ? distance : 0.7 * this.step + 0.3 * Math.min(distance, 4 * this.step);
    this.times.push(frame.t);
    for (const name of /** @type {const} */ (["g", "p", "n", "e", "s"])) {
      const table = this.table(name);
      for (const row of frame[name] ?? []) this.#put(table, row, 1);
    }
    for (const row of frame.u) this.#put(this.table(`u${row[1]}`), row, 2);
  }

  /**
   * @param {Map<number, Track>} table
   * @param {Row} row
   * @param {number} from
   */
  #put(table, row, from) {
    let track = table.get(row[0]);
    if (!track) table.set(row[0], (track = new Track(row[0], this.last)));
    track.add(this.last, row, from);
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
    for (const table of this.tables.values()) {
      for (const track of table.values()) {
        if (track.last < keep) table.delete(track.id);
        for (const column of track.columns) column.splice(0, keep - track.first);
        track.first = Math.max(track.first, keep);
      }
    }
  }

  /** @param {number} id */
  subject(id) {
    return this.subjects.get(id) ?? /** @type {Subject} */ ({ id, ordinal: 0, kind: "process", key: "", label: "unnamed" });
  }
}
