// A short notice of what has just happened.

import { h, patch } from "./dom.js";

const SHOWN_MS = 7000;

let timer;

export function toast(text) {
  const region = document.getElementById("toast");
  patch(region, h("p", text));
  clearTimeout(timer);
  timer = setTimeout(() => patch(region, null), SHOWN_MS);
}
