// Text reaches the page only through textContent, so a process's name stays text.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Element} parent
 * @param {Tag} tag
 * @param {string} [className]
 * @param {string} [text]
 */
export function add(parent, tag, className = "", text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.className = className;
  element.textContent = text;
  return element;
}

/** @param {string} selector */
export function find(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`the page has no ${selector}`);
  return element;
}

/**
 * Leaves a text that has not changed alone, so that it can be selected.
 * @param {Element} element
 * @param {string} text
 */
export function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/**
 * Leaves an attribute that has not changed alone, which spares the browser a new layout.
 * @param {Element} element
 * @param {string} name
 * @param {string} value
 */
export function set(element, name, value) {
  if (element.getAttribute(name) !== value) element.setAttribute(name, value);
}

/**
 * Gives an element n children, making those that are missing.
 * @param {Element} parent
 * @param {number} n
 * @param {() => void} make
 */
export function resize(parent, n, make) {
  while (parent.childElementCount < n) make();
  while (parent.childElementCount > n) parent.lastElementChild?.remove();
  return /** @type {HTMLElement[]} */ ([...parent.children]);
}

/**
 * @param {Element} element
 * @param {string} colour
 */
export function paint(element, colour) {
  if (element instanceof HTMLElement) element.style.background = colour;
}

/**
 * Keeps a part of the page for each key, in the keys' order. make appends a new one to the parent that they share.
 * @template {{ element: Element }} Part
 * @param {Map<string, Part>} parts
 * @param {string[]} keys
 * @param {() => Part} make
 */
export function reconcile(parts, keys, make) {
  for (const [key, { element }] of parts) {
    if (keys.includes(key)) continue;
    element.remove();
    parts.delete(key);
  }
  return keys.map((key, i) => {
    const part = parts.get(key) ?? make();
    parts.set(key, part);
    const there = part.element.parentElement?.children[i];
    if (there !== part.element) there?.before(part.element);
    return part;
  });
}

/**
 * Whether an element is near enough to the screen to be worth drawing.
 * @param {Element} element
 */
export function isShowing(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > -100 && top < innerHeight + 100;
}

/** @typedef {{ tint: string, text: string }} Badge the tint is a class of style.css, or empty */

/**
 * @param {Element} element
 * @param {Badge} content
 */
export function badge(element, { tint, text }) {
  set(element, "class", `badge ${tint}`);
  write(element, text);
}

/**
 * Adds a labelled bar, and returns the function that sets it. A share of NaN was not measured.
 * @param {Element} parent
 * @param {string} label
 * @param {string} ink one of style.css's variables
 * @returns {(share: number, text: string) => void}
 */
export function meter(parent, label, ink) {
  add(parent, "span", "detail", label);
  const [bar, value] = [add(parent, "span", "bar"), add(parent, "b")];
  bar.style.color = `var(--${ink})`;
  return (share, text) => {
    bar.classList.toggle("unknown", Number.isNaN(share));
    bar.style.setProperty("--share", `${100 * (share || 0)}%`);
    write(value, text);
  };
}
