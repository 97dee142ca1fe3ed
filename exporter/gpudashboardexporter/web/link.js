/** @import { Store } from "./store.js" */

/** The WebSocket, which reconnects by itself. */
export class Link {
  connected = false;
  /** Whether the history is still coming. */
  loading = true;
  heard = performance.now();
  /** The time of the newest frame so far. */
  newest = 0;
  #retry = 250;

  /**
   * @param {Store} store
   * @param {() => void} changed
   */
  constructor(store, changed) {
    this.store = store;
    this.changed = changed;
    this.#connect();
  }

  /** For how many milliseconds frames have been overdue, or 0. */
  get silence() {
    const silence = performance.now() - this.heard;
    return silence > this.store.overdue ? silence : 0;
  }

  #connect() {
    const url = new URL("ws", location.href);
    url.protocol = url.protocol.replace("http", "ws");
    const socket = new WebSocket(url);
    const opened = performance.now();
    // A connection that a sleeping laptop has lost never closes by itself.
    const watchdog = setInterval(() => this.silence > 15000 && performance.now() - opened > 15000 && lost(), 1000);
    const lost = () => {
      clearInterval(watchdog);
      socket.onclose = socket.onmessage = null;
      socket.close();
      this.connected = false;
      this.changed();
      setTimeout(() => this.#connect(), (this.#retry = Math.min(2 * this.#retry, 4000)));
    };
    socket.onclose = lost;
    socket.onmessage = (event) => {
      const message = /** @type {Hello | Update} */ (JSON.parse(event.data));
      this.connected = true;
      this.#retry = 250;
      if ("classes" in message) {
        this.store.settings = message;
        return;
      }
      // The history that comes again after a reconnection is no sign of life.
      const before = this.newest;
      this.store.apply(message);
      this.newest = Math.max(before, this.store.time(this.store.last) || 0);
      if (this.newest !== before || !(this.loading || message.reset)) this.heard = performance.now();
      this.loading = message.more ?? false;
      this.changed();
    };
  }
}
