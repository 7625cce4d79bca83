// Small charts of the last two minutes, and meters.

import { h } from "./dom.js";
import { count } from "./format.js";

const SECONDS = 120;
const HEIGHT = 100;

/** The smallest round number that is no less than every point. */
function ceiling(points) {
  const most = Math.max(1, ...points);
  const power = 10 ** Math.floor(Math.log10(most));
  return Math.ceil([1, 1.5, 2, 3, 4, 5, 6, 8, 10].find((step) => step * power >= most) * power);
}

/** Each point as the mean of the last five, as the figures beside the charts are. */
function smoothed(points) {
  return points.map((_, place) => {
    const recent = points.slice(Math.max(0, place - 4), place + 1);
    return recent.reduce((sum, point) => sum + point, 0) / recent.length;
  });
}

function plot(label, series) {
  const top = ceiling(series.flatMap(({ points }) => points));
  const shapes = series.map(({ name, points, isFilled }) => {
    const first = SECONDS - points.length;
    const line = points.map((point, place) => `${first + place},${(HEIGHT * (1 - point / top)).toFixed(1)}`).join(" ");
    const area = `${first},${HEIGHT} ${line} ${SECONDS - 1},${HEIGHT}`;
    return h(
      "g",
      { class: points.some(Boolean) ? name : `${name} flat` },
      isFilled && h("polygon", { points: area }),
      h("polyline", { points: line }),
    );
  });
  const frame = { viewBox: `0 0 ${SECONDS - 1} ${HEIGHT}`, preserveAspectRatio: "none" };
  return { top, svg: h("svg.chart", { ...frame, role: "img", "aria-label": `${label}, last two minutes` }, shapes) };
}

export function backlogChart({ ready }) {
  return plot("Ready messages", [{ name: "ready", points: ready, isFilled: true }]);
}

export function flowChart({ arrivals, done }) {
  return plot("Arrivals and messages done each second", [
    { name: "done", points: smoothed(done), isFilled: true },
    { name: "arrivals", points: smoothed(arrivals) },
  ]);
}

export function withAxes({ top, svg }) {
  return h(
    "div.axes",
    h("div.y", h("span", count(top)), h("span", "0")),
    svg,
    h("div.x", h("span", "2m ago"), h("span", "1m ago"), h("span", "now")),
  );
}

/** A sample of a series' line, to put beside its name. */
export function swatch(name) {
  const sample = h("g", { class: name }, h("polyline", { points: "0,4 14,4" }));
  return h("svg.swatch", { viewBox: "0 0 14 8", "aria-hidden": "true" }, sample);
}

/** The busy instances, then the idle ones, against the bound. */
export function meter(busy, size, max) {
  const bar = (name, part) => h("rect", { class: name, height: 1, width: Math.min(part / Math.max(max, 1), 1) });
  const props = {
    viewBox: "0 0 1 1",
    preserveAspectRatio: "none",
    class: busy >= max && "full",
    "aria-hidden": "true",
  };
  return h("svg.meter", props, bar("alive", size), bar("busy", busy));
}
