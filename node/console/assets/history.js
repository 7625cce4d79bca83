// Who held and released what, newest first.

import { h } from "./dom.js";
import { moment } from "./format.js";
import { status } from "./icons.js";
import { read } from "./live.js";
import { empty, more, NONE, panel, said, table } from "./parts.js";
import { currentRoute, hrefWith } from "./route.js";
import { describe, latchLink } from "./targets.js";

const FEW = 20;
const MANY = 500;

const EVENTS = {
  held: ["held", "Held"],
  released: ["moving", "Released"],
  expired: ["waiting", "Expired"],
  deleted: ["idle", "Deleted"],
};

/** With no target, of every latch. */
export function historyPanel(target) {
  const limit = currentRoute().query.history === "long" ? MANY : FEW;
  const reading = read("GetHistory", { target, limit }, `history ${target && describe(target)}`);
  const render = ({ events }) => (events.length > 0 ? eventTable(events, target) : empty("Nothing has been held yet."));
  const isCut = reading.value?.events.length === limit;
  const aside = isCut && (limit === FEW ? more("Show more", hrefWith({ history: "long" })) : `The last ${MANY} events`);
  return panel("History", reading, render, aside);
}

function eventTable(events, target) {
  const columns = [
    { title: "Time", class: "moment" },
    { title: "Latch", class: target && "absent" },
    { title: "Event" },
    { title: "Hold" },
    { title: "By", class: "person" },
    { title: "Reason", class: "prose roomy" },
    { title: "Afterwards", class: "number" },
  ];
  const rows = events.toReversed().map((event) => ({
    key: event.revision,
    cells: [
      h("time", moment(event.at_unix_ms)),
      latchLink(event.target),
      status(...EVENTS[event.kind]),
      event.hold ? h("span.name", event.hold) : NONE,
      said(event.by),
      event.reason ? said(event.reason) : NONE,
      event.kind === "deleted" ? NONE : event.open ? "open" : "closed",
    ],
  }));
  return table(columns, rows);
}
