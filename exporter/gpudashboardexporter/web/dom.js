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
 * Gives an element n children, making those that are missing.
 * @param {Element} parent
 * @param {number} n
 * @param {() => void} make
 */
export function resize(parent, n, make) {
  while (parent.childElementCount < n) make();
  while (parent.childElementCount > n) parent.lastElementChild?.remove();
  return [...parent.children];
}

/**
 * @param {Element} element
 * @param {string} colour
 */
export function paint(element, colour) {
  if (element instanceof HTMLElement) element.style.background = colour;
}
