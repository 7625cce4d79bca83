// The queues that have dead letters.

import { h } from "./dom.js";
import { count, counted } from "./format.js";
import { status } from "./icons.js";
import { read } from "./live.js";
import { filterBox, paged, readPage } from "./paging.js";
import { empty, heading, panel, said, table } from "./parts.js";
import { currentRoute, href } from "./route.js";

// A summary reads all of a queue's dead letters, so only the first few queues get one.
const SUMMARIES = 5;

export function deadQueuesView() {
  const reading = readPage("Queues", { sort: "dead" });
  const total = reading.value?.totals.dead;
  return [
    heading("Dead letters", total > 0 && `${counted(total, "message")} that failed for good, or expired`),
    panel("By queue", reading, queuePage, filterBox("Filter queues")),
  ];
}

function queuePage({ total, items, totals }) {
  if (totals.dead === 0) return empty(status("good", "No queue has dead letters."));
  // They come largest first, so the list ends at the first queue with none.
  const withDead = items.filter((queue) => queue.dead > 0);
  if (withDead.length === items.length) return paged({ total, items }, queueTable);
  if (withDead.length > 0) return queueTable(withDead);
  return empty(
    currentRoute().query.filter ? "No queue with such a name has dead letters." : "No more queues have any.",
  );
}

function queueTable(queues) {
  const columns = [
    { title: "Queue", class: "subject" },
    { title: "Dead", class: "number" },
    { title: "Most common error", class: "prose apart" },
  ];
  const rows = queues.map(({ name, dead }, place) => ({
    key: name,
    cells: [h("a.name", { href: href(["dead", name]) }, name), count(dead), place < SUMMARIES && commonest(name)],
  }));
  return table(columns, rows);
}

function commonest(queue) {
  const [first, ...rest] = read("SummarizeDead", { queue }).value?.groups ?? [];
  const others = rest.length > 0 && h("span.faint", ` and ${counted(rest.length, "other")}`);
  return first && [h("code", said(first.error || first.reason)), others];
}
