import { noHello, Store } from "./store.js";

/** The server says something every 10 s. A connection that a sleeping laptop has lost never closes by itself. */
const patience = 25000;

/** The WebSocket, which reconnects by itself. */
export class Link {
  /** @type {"connecting" | "connected" | "lost"} */
  state = "connecting";
  /** Why the server turns this page away, if it does. */
  refusal = "";
  hello = noHello;
  /** A reconnection makes a new store, so that a paused view can keep the old one. */
  store = new Store(noHello);
  #host = "";
  /** When the newest frame came, and after how many milliseconds the next is overdue. */
  #heard = 0;
  #overdue = Infinity;
  #retry = 250;
  #hangUp = () => {};

  /** @param {() => void} changed */
  constructor(changed) {
    this.changed = changed;
  }

  /** For how many milliseconds there has been no frame, if that is too long, or else 0. */
  get silence() {
    const silence = Date.now() - this.#heard;
    if (this.hello.down) return Math.max(silence, 1);
    return silence > this.#overdue + (this.hello.source.lag ?? 0) ? silence : 0;
  }

  /** @param {string} host empty for the only one, or for the tiles of several */
  open(host) {
    this.#hangUp();
    this.#host = host;
    this.state = "connecting";
    this.hello = { ...this.hello, host, tiles: undefined, trouble: undefined };
    this.store = new Store(this.hello);
    this.#overdue = Infinity;
    this.#connect();
  }

  #connect() {
    const url = new URL(`ws?${new URLSearchParams({ host: this.#host })}`, location.href);
    const socket = new WebSocket(url.href.replace("http", "ws"));
    let timer = 0;
    this.#hangUp = () => {
      clearTimeout(timer);
      socket.onclose = socket.onmessage = null;
      socket.close();
    };
    const lost = () => {
      this.#hangUp();
      if (this.state !== "connected") this.#askWhy(url);
      this.state = "lost";
      this.#retry = Math.min(2 * this.#retry, 4000);
      timer = setTimeout(() => this.#connect(), this.#retry);
      this.changed();
    };
    timer = setTimeout(lost, patience);
    socket.onclose = lost;
    socket.onmessage = (event) => {
      clearTimeout(timer);
      timer = setTimeout(lost, patience);
      this.state = "connected";
      this.refusal = "";
      this.#retry = 250;
      this.#take(JSON.parse(event.data));
      this.changed();
    };
  }

  /** @param {Hello | Update} message */
  #take(message) {
    if ("classes" in message) {
      this.hello = message;
      return;
    }
    if (message.reset) this.store = new Store(this.hello);
    this.store.apply(message);
    this.#heard = Date.now() - (message.age ?? 0);
    this.#overdue = message.overdue ?? Infinity;
  }

  /**
   * A browser hides the answer to a WebSocket that fails, but not that to a plain request.
   * @param {URL} url
   */
  async #askWhy(url) {
    const answer = await fetch(url).catch(() => null);
    const refused = answer !== null && [401, 403, 503].includes(answer.status);
    const reason = refused ? (await answer.text()).trim().slice(0, 300) || `The server answers ${answer.status}.` : "";
    if (this.state === "lost") this.refusal = reason;
    this.changed();
  }
}
