/** @import { Timeline } from "./timeline.js" */

/** How many pixels a click or a tap may move. */
const slop = 6;

/**
 * Lets a chart steer the timeline. A click or a tap pins the cursor. A mouse zooms by dragging, and pans with Shift or
 * the wheel. A finger pans, and one that scrolls the page changes nothing.
 * @param {HTMLElement} element
 * @param {Timeline} timeline
 * @param {(x: number) => number} placeAt
 */
export function steer(element, timeline, placeAt) {
  /** @type {{ x: number, y: number, pans: boolean, dragged: boolean } | null} */
  let press = null;
  /** @param {PointerEvent} event */
  const point = (event) => {
    timeline.hover = event.pointerType === "touch" ? null : placeAt(event.offsetX);
    timeline.pointer = { element, y: event.offsetY };
  };
  const release = () => {
    press = timeline.anchor = null;
    timeline.changed();
  };

  element.addEventListener("pointerdown", (event) => {
    if (event.button !== 0 || !event.isPrimary) return;
    element.setPointerCapture(event.pointerId);
    press = { x: event.offsetX, y: event.clientY, pans: event.pointerType === "touch" || event.shiftKey, dragged: false };
    if (!press.pans) timeline.anchor = timeline.timeAt(placeAt(event.offsetX));
  });
  element.addEventListener("pointermove", (event) => {
    if (event.pointerType !== "touch") point(event);
    if (press && event.isPrimary) {
      // The first moves of a scroll come here too, before the browser takes it over.
      const vertical = press.pans ? Math.abs(event.clientY - press.y) : 0;
      press.dragged ||= Math.abs(event.offsetX - press.x) > Math.max(slop, vertical);
      if (press.dragged && press.pans) {
        timeline.pan(placeAt(press.x) - placeAt(event.offsetX));
        press.x = event.offsetX;
      }
    }
    timeline.changed();
  });
  element.addEventListener("pointerup", (event) => {
    const [place, { anchor }] = [placeAt(event.offsetX), timeline];
    if (press && !press.dragged) {
      point(event);
      timeline.pinAt(place);
    } else if (anchor !== null) {
      timeline.hold([Math.min(anchor, timeline.timeAt(place)), Math.max(anchor, timeline.timeAt(place))]);
      timeline.pin = null;
    }
    release();
  });
  element.addEventListener("pointercancel", release);
  element.addEventListener("pointerleave", (event) => {
    if (event.pointerType !== "touch") timeline.hover = timeline.pointer = null;
    timeline.changed();
  });
  element.addEventListener("dblclick", () => timeline.goLive());
  element.addEventListener("wheel", (event) => {
    const { deltaX, deltaY, shiftKey } = event;
    const sideways = shiftKey ? deltaX || deltaY : Math.abs(deltaX) > 2 * Math.abs(deltaY) ? deltaX : 0;
    if (sideways === 0) return;
    event.preventDefault();
    timeline.pan(placeAt(sideways) - placeAt(0));
  }, { passive: false });
}
