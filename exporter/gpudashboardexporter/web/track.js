/**
 * One entity's rows, which can grow at both ends. NaN was not measured.
 * @template {Table} T
 */
export class Track {
  /** Rows of the id and then the cells, from the frame #base on. */
  #cells = new Float64Array(0);
  #base = 0;
  #width;

  /**
   * @param {number} id
   * @param {number} frame of its first row
   * @param {string[]} names of its columns
   */
  constructor(id, frame, names) {
    this.id = id;
    this.first = frame;
    this.last = frame;
    this.names = names;
    this.#width = names.length + 1;
    this.#base = frame;
  }

  /**
   * @param {number} frame
   * @param {Row} row
   */
  set(frame, row) {
    if (frame < this.#base || (frame - this.#base) * this.#width >= this.#cells.length) this.#makeRoom(frame);
    this.first = Math.min(this.first, frame);
    this.last = Math.max(this.last, frame);
    const start = (frame - this.#base) * this.#width;
    for (let i = 0; i < this.#width; i++) this.#cells[start + i] = row[i] ?? NaN;
  }

  /** @param {number} frame */
  #makeRoom(frame) {
    const [low, high] = [Math.min(this.first, frame), Math.max(this.last, frame)];
    const spare = 16 + ((high - low) >> 2);
    const cells = new Float64Array((high - low + 1 + 2 * spare) * this.#width).fill(NaN);
    const kept = this.#cells.subarray((this.first - this.#base) * this.#width, (this.last + 1 - this.#base) * this.#width);
    this.#base = low - spare;
    cells.set(kept, (this.first - this.#base) * this.#width);
    this.#cells = cells;
  }

  /**
   * @param {number} frame
   * @param {number} cell
   */
  #at(frame, cell) {
    return frame >= this.first && frame <= this.last ? this.#cells[(frame - this.#base) * this.#width + cell] : NaN;
  }

  /** @param {number} frame */
  has(frame) {
    return !Number.isNaN(this.#at(frame, 0));
  }

  /** @param {number[]} frames the first and the last */
  within([first, last]) {
    return this.last >= first && this.first <= last;
  }

  /**
   * @param {Columns[T]} name
   * @returns {Column}
   */
  column(name) {
    const cell = this.names.indexOf(name) + 1;
    return cell > 0 ? (frame) => this.#at(frame, cell) : () => NaN;
  }

  /** @returns {Track<T>} */
  copy() {
    const copy = new Track(this.id, this.first, this.names);
    copy.last = this.last;
    copy.#base = this.#base;
    copy.#cells = this.#cells.slice();
    return copy;
  }
}
