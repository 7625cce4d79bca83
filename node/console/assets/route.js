// The URL's fragment names the view: #/queues/orders, #/queues?filter=shop&sort=ready.

import { drawNow } from "./live.js";

export function currentRoute() {
  const [path, query = ""] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/").filter(Boolean).map(decode), query: Object.fromEntries(new URLSearchParams(query)) };
}

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}

export function href(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null);
  return `#/${path.map(encodeURIComponent).join("/")}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

/** This view's URL with some of its query changed. Null removes a key. */
export function hrefWith(changes) {
  const { path, query } = currentRoute();
  return href(path, { ...query, ...changes });
}

/** Changes the query without a step in the browser's history. */
export function replaceQuery(changes) {
  history.replaceState(null, "", hrefWith(changes));
  drawNow();
}
