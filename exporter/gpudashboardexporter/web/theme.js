/** @type {Map<string, string>} */
const resolved = new Map();

/** @param {string} name one of style.css's variables */
export function colour(name) {
  const value = resolved.get(name) ?? getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
  resolved.set(name, value);
  return value;
}

/**
 * An ordinal lasts as long as its process, also across reloads. The golden angle keeps neighbours apart.
 * @param {Entity} entity
 */
export const colourOf = ({ ordinal }) =>
  `oklch(${Number(colour("lightness")) + ((ordinal % 3) - 1) * 0.05} 0.14 ${(115 + ordinal * 137.508) % 360})`;

/** @type {Record<string, string>} */
const bottlenecks = { compute: "green", memory: "blue", io: "violet", mixed: "orange", idle: "grey" };
/** @param {string} bottleneck */
export const colourOfBottleneck = (bottleneck) => colour(bottlenecks[bottleneck] ?? "line");

const system = matchMedia("(prefers-color-scheme: dark)");
const isDark = () => (localStorage.getItem("theme") ?? (system.matches ? "dark" : "light")) === "dark";

/**
 * Follows the system's theme until the button is used.
 * @param {HTMLElement} button
 * @param {() => void} changed
 */
export function followTheme(button, changed) {
  const apply = () => {
    document.documentElement.classList.toggle("dark", isDark());
    resolved.clear();
    changed();
  };
  system.addEventListener("change", apply);
  button.addEventListener("click", () => {
    localStorage.setItem("theme", isDark() ? "light" : "dark");
    apply();
  });
  apply();
}
