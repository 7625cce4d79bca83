// Long lists are filtered and paged by the node. The URL holds the filter and the page.

import { h } from "./dom.js";
import { count } from "./format.js";
import { read } from "./live.js";
import { button, empty, more } from "./parts.js";
import { currentRoute, hrefWith, replaceQuery } from "./route.js";

const PAGE = 50;

function pageNumber() {
  const page = Number(currentRoute().query.page);
  return Number.isInteger(page) && page > 1 && page < 1e6 ? page : 1;
}

function filterText() {
  return currentRoute().query.filter ?? "";
}

export function readPage(name, request = {}) {
  const page = { filter: filterText().trim(), offset: (pageNumber() - 1) * PAGE, limit: PAGE };
  return read(name, { ...page, ...request }, currentRoute().path.join("/"));
}

export function filterBox(label) {
  return h("input.filter", {
    type: "search",
    "aria-label": label,
    "aria-keyshortcuts": "/",
    placeholder: label,
    maxlength: 128,
    spellcheck: "false",
    value: filterText(),
    oninput: ({ target }) => replaceQuery({ filter: target.value || null, page: null }),
  });
}

/** A page of items as `render` draws them, or `ifNone` when there are none to filter. */
export function paged({ total, items }, render, ifNone) {
  if (items.length > 0) return [render(items), total > PAGE && pager(total)];
  if (total > 0) return empty(["The list ends before this page. ", more("Go to the first", hrefWith({ page: null }))]);
  return filterText() ? empty(["No name contains “", h("bdi", filterText()), "”."]) : ifNone;
}

function pager(total) {
  const page = pageNumber();
  const turn = (to) => () => (location.hash = hrefWith({ page: to > 1 ? to : null }));
  return h(
    "footer",
    h("span", `${count((page - 1) * PAGE + 1)}–${count(Math.min(page * PAGE, total))} of ${count(total)}`),
    button("Previous", turn(page - 1), { denied: page === 1 && "This is the first page" }),
    button("Next", turn(page + 1), { denied: page * PAGE >= total && "This is the last page" }),
  );
}
