// The pieces that views are made of.

import { h } from "./dom.js";
import { age, count, moment, sentence } from "./format.js";
import { status } from "./icons.js";
import { now } from "./session.js";
import { toast } from "./toast.js";

export const NONE = h("span.faint", "–");

/** Text that a user wrote. Its direction stays its own. */
export function said(text) {
  return h("bdi", text);
}

/** A number that recedes when it is zero. */
export function figure(number, format = count) {
  return h("span", { class: number === 0 && "faint" }, format(number));
}

export function ago(unixMs) {
  return h("time", { title: moment(unixMs) }, `${age(now() - unixMs)} ago`);
}

export function joined(items) {
  return items.map((item, place) => [place > 0 && ", ", item]);
}

/** With `denied`, it stays within the keyboard's reach and gives that reason. `of` completes its spoken name. */
export function button(label, onclick, { denied, of, tone, autofocus } = {}) {
  const props = { type: "button", class: tone, autofocus, "aria-label": of && `${label} ${of}` };
  if (!denied) return h("button", { ...props, onclick }, label);
  return h(
    "button",
    { ...props, "aria-disabled": "true", title: denied, onclick: () => toast(sentence(denied)) },
    label,
  );
}

export function copyButton(text, of) {
  const copy = async ({ currentTarget }) => {
    try {
      await navigator.clipboard.writeText(text);
      toast("Copied.");
    } catch {
      // Browsers keep the clipboard from pages on plain HTTP.
      getSelection().selectAllChildren(currentTarget.previousSibling);
      toast("Selected. Press Ctrl+C or ⌘C to copy it.");
    }
  };
  return button("Copy", copy, { of, tone: "quiet" });
}

export function command(text) {
  return h("div.command", h("code", text), copyButton(text, text));
}

export function empty(words, suggestion) {
  return h("div.empty", { key: "empty" }, h("p", words), suggestion && command(suggestion));
}

export function heading(title, detail, ...actions) {
  return h("div.heading", h("h1", { tabindex: -1 }, title), h("div.detail", detail), h("div.actions", actions));
}

export function staleMark(reading) {
  return reading.isStale && h("span.stale-mark", status("warning", `Stale: ${age(reading.age)} old`));
}

/** What `render` makes of a reading's answer, or why there is none. */
export function answer(reading, render) {
  if (reading.value) return render(reading.value);
  return empty(reading.error ? status("warning", sentence(reading.error.message)) : "Loading…");
}

export function panel(title, reading, render, aside) {
  return h(
    "section.panel",
    { key: title, "aria-label": title, class: reading.isStale && "stale" },
    h("header", h("h2", title), staleMark(reading), h("div.aside", aside)),
    answer(reading, render),
  );
}

export function more(label, href) {
  return h("a", { href }, label);
}

/** Each column is `{ title, class, sorted }`, and each row `{ key, class, cells }`. A cell takes its column's class. */
export function table(columns, rows) {
  const head = columns.map(({ title, class: className, sorted }) =>
    h("th", { scope: "col", class: className, "aria-sort": sorted }, title),
  );
  const body = rows.map(({ cells, ...props }) =>
    h(
      "tr",
      props,
      columns.map((column, place) => h("td", { class: column.class }, cells[place])),
    ),
  );
  return h("div.table", { key: "table" }, h("table", h("thead", h("tr", head)), h("tbody", body)));
}

/** A column's title that only a screen reader needs. */
export function spoken(title) {
  return h("span.spoken", title);
}

export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.filter(Boolean).map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}
