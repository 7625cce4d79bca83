// The whole cluster on one screen.

import { backlogChart, flowChart, swatch } from "./chart.js";
import { findingsPanel } from "./doctor.js";
import { h } from "./dom.js";
import { count, counted, rate } from "./format.js";
import { holdSummary } from "./latches.js";
import { read } from "./live.js";
import { nodesPanel } from "./nodes.js";
import { empty, more, panel, staleMark } from "./parts.js";
import { NO_POOLS, poolSummary } from "./pools.js";
import { NO_QUEUES, queueTable } from "./queues.js";
import { href } from "./route.js";
import { whyUnseen } from "./session.js";
import { CLUSTER } from "./targets.js";

const FINDINGS = 2;
const QUEUES = 8;
const ROWS = 5;

export function overviewView() {
  const queues = read("Queues", { sort: "ready", limit: QUEUES });
  const seesAll = !whyUnseen(CLUSTER);
  return [
    h("h1.spoken", { tabindex: -1 }, "Overview"),
    queues.value && totals(queues),
    h("div.columns.even", seesAll && findingsPanel("Doctor", FINDINGS), nodesPanel()),
    queuesPanel(queues),
    h("div.columns", holdsPanel(), seesAll && poolsPanel()),
  ];
}

function totals(reading) {
  const { ready, in_flight, delayed, dead, trend } = reading.value.totals;
  const stat = (name, value, sample) => h("div.stat", h("span", sample && swatch(sample), name), h("strong", value));
  const flow = [
    stat("Arrivals/s", rate(trend.arrivals_per_second), "arrivals"),
    stat("Done/s", rate(trend.done_per_second), "done"),
  ];
  return h(
    "section.panel.totals",
    { "aria-label": "Totals", class: reading.isStale && "stale" },
    h("div", flow, flowChart(trend).svg),
    h("div", stat("Ready", count(ready), "ready"), backlogChart(trend).svg),
    h("div.plain", stat("In flight", count(in_flight)), stat("Delayed", count(delayed)), stat("Dead", count(dead))),
    staleMark(reading),
  );
}

function queuesPanel(reading) {
  const total = reading.value?.total;
  const link = more(
    total > QUEUES ? `The ${QUEUES} deepest of ${count(total)}` : "All queues",
    href(["queues"], { sort: "ready" }),
  );
  // In the order of their names, so that rows hold still.
  const byName = (a, b) => (a.name < b.name ? -1 : 1);
  return panel("Queues", reading, ({ items }) => (items.length ? queueTable(items.toSorted(byName)) : NO_QUEUES), link);
}

function holdsPanel() {
  const reading = read("Latches", { limit: ROWS });
  const closed = reading.value?.closed;
  const render = ({ items }) =>
    closed ? holdSummary(items.filter((latch) => !latch.open)) : empty("Nothing is paused, and every latch is open.");
  const link = more(closed > ROWS ? `All ${count(closed)} closed latches` : "All latches", "#/latches");
  return panel("Holds", reading, render, link);
}

function poolsPanel() {
  const reading = read("Pools", { limit: ROWS });
  const total = reading.value?.total;
  const link = more(total > ROWS ? `All ${counted(total, "pool")}` : "All pools", "#/pools");
  return panel("Pools", reading, ({ items }) => (items.length ? poolSummary(items) : NO_POOLS), link);
}
