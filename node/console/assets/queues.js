// The list of queues.

import { queueState } from "./blockers.js";
import { backlogChart, flowChart } from "./chart.js";
import { h } from "./dom.js";
import { age, count, counted, rate } from "./format.js";
import { filterBox, paged, readPage } from "./paging.js";
import { empty, figure, heading, NONE, panel, spoken, table } from "./parts.js";
import { pauseButton } from "./pause.js";
import { resumeButton } from "./resume.js";
import { currentRoute, href, hrefWith } from "./route.js";
import { queueLink, queueTarget } from "./targets.js";

export const NO_QUEUES = empty("No queues yet. The first publish makes one.", "latchq publish orders hello");

const COLUMNS = [
  { title: "Queue", sort: "name", class: "subject" },
  { title: "State", class: "state" },
  { title: "Ready", sort: "ready", class: "number" },
  { title: spoken("Ready over time"), class: "spark" },
  { title: "Oldest", class: "number minor" },
  { title: "In flight", class: "number minor" },
  { title: "Delayed", class: "number extra" },
  { title: "Dead", sort: "dead", class: "number minor" },
  { title: "Arrivals/s", sort: "arrivals", class: "number minor" },
  { title: "Done/s", class: "number minor" },
  { title: spoken("Rates over time"), class: "spark extra" },
  { title: spoken("Actions"), class: "buttons" },
];

export function queuesView() {
  const wanted = currentRoute().query.sort;
  const sort = COLUMNS.some((column) => wanted && column.sort === wanted) ? wanted : "name";
  const reading = readPage("Queues", { sort });
  const totals = reading.value?.totals;
  const render = (page) => paged(page, (items) => queueTable(items, sort), NO_QUEUES);
  return [
    heading("Queues", totals && `${counted(totals.queues, "queue")}, with ${count(totals.ready)} ready`),
    panel("All queues", reading, render, filterBox("Filter queues")),
  ];
}

function sortable(column, sort) {
  if (!sort || !column.sort) return column;
  const title = h("a", { href: hrefWith({ sort: column.sort, page: null }) }, column.title);
  return { ...column, title, sorted: column.sort === sort && (sort === "name" ? "ascending" : "descending") };
}

/** With `sort`, its titles are links that change the order. */
export function queueTable(queues, sort) {
  const rows = queues.map((queue) => {
    const { name, trend } = queue;
    const cells = [
      queueLink(name),
      queueState(queue),
      figure(queue.ready),
      backlogChart(trend).svg,
      queue.oldest_age_ms == null ? NONE : age(queue.oldest_age_ms),
      figure(queue.in_flight),
      figure(queue.delayed),
      queue.dead > 0 ? h("a", { href: href(["dead", name]) }, count(queue.dead)) : figure(0),
      figure(trend.arrivals_per_second, rate),
      figure(trend.done_per_second, rate),
      flowChart(trend).svg,
      isPaused(queue) ? resumeButton(queueTarget(name)) : pauseButton(queueTarget(name)),
    ];
    return { key: name, cells };
  });
  return table(
    COLUMNS.map((column) => sortable(column, sort)),
    rows,
  );
}

export function isPaused(queue) {
  return queue.blocked_by.some(({ target }) => target?.kind === "queue");
}
