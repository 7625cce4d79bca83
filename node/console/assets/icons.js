// Each state has a shape of its own, so that none is told by colour alone.

import { h } from "./dom.js";

const RING = "M8 1.75a6.25 6.25 0 1 0 0 12.5a6.25 6.25 0 0 0 0-12.5z";

const SHAPES = {
  good: `${RING}M5.3 8.2l1.9 1.9l3.5-3.9`,
  moving: `${RING}M6.6 5.5v5l4-2.5z`,
  held: `${RING}M6.4 5.7v4.6M9.6 5.7v4.6`,
  waiting: `${RING}M8 4.7v3.5l2.2 1.4`,
  idle: `${RING}M5.5 8h5`,
  tip: `${RING}M8 7.5v3.5M8 5v.1`,
  warning: "M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1",
  critical: "M5.4 1.75h5.2l3.65 3.65v5.2l-3.65 3.65h-5.2l-3.65-3.65v-5.2zM6 6l4 4M10 6l-4 4",
  leader: "M8 1.9l1.9 3.9l4.3.6l-3.1 3l.7 4.3l-3.8-2l-3.8 2l.7-4.3l-3.1-3l4.3-.6z",
};

export function icon(state) {
  return h("svg.icon", { viewBox: "0 0 16 16", class: state, "aria-hidden": "true" }, h("path", { d: SHAPES[state] }));
}

/** A state's icon, and its words. */
export function status(state, ...words) {
  return h("span.status", { key: state, class: state }, icon(state), h("span", words));
}
