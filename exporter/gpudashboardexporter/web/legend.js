import { add, paint, resize, write } from "./dom.js";

/**
 * Shows every entry. A legend grows and does not shrink, so that the page keeps still as entries come and go.
 * @param {HTMLElement} legend
 * @param {{ label: string, colour: string, value: string }[]} entries
 */
export function writeLegend(legend, entries) {
  resize(legend, entries.length, () => {
    const entry = add(legend, "span");
    add(entry, "i", "swatch");
    add(entry, "span");
    add(entry, "b");
  }).forEach(({ children: [swatch, label, value] }, i) => {
    paint(swatch, entries[i].colour);
    write(label, entries[i].label);
    write(value, entries[i].value);
  });
  if (legend.dataset.width !== String(legend.clientWidth)) legend.style.minHeight = "";
  legend.dataset.width = String(legend.clientWidth);
  legend.style.minHeight = `${legend.offsetHeight}px`;
}
