// How far a pause has drained. It says "drained" only on a fresh answer that does.

import { h } from "./dom.js";
import { age, count, counted, sentence } from "./format.js";
import { icon } from "./icons.js";
import { ago, table } from "./parts.js";
import { describe } from "./targets.js";

const RUNNING_SHOWN = 10;

export function drainReport(reading) {
  const drain = !reading.isStale && reading.value?.drain;
  const [state, title, words] = drain ? verdict(drain) : unknown(reading);
  const headline = h("div.verdict", { key: title, class: state }, icon(state), h("strong", title), h("p", words));
  return h(
    "div.drain",
    h("div", { role: "status" }, headline),
    drain && drain.running.length > 0 && running(drain),
    drain && drain.losses.length > 0 && losses(drain),
  );
}

function unknown({ error, isStale }) {
  if (!error && !isStale) return ["waiting", "Checking", "Nothing more is granted."];
  const cause = sentence(error?.message ?? "the node is slow to answer");
  return ["warning", "Drain unknown", `${cause} Handlers may still run. The console keeps asking.`];
}

function verdict({ state, in_flight, released }) {
  switch (state) {
    case "drained":
      return ["good", "Drained", "Every handler has ended, and none starts while the hold stays."];
    case "lost":
      return [
        "warning",
        "Lost sight of a handler",
        "No delivery is live, but the handlers below may still be running.",
      ];
    case "hold_lost":
      return ["critical", "Hold lost", `The hold on ${describe(released)} was released or expired. Handlers may run.`];
    default:
      return ["waiting", "Draining", `${counted(in_flight, "message is", "messages are")} still in workers' hands.`];
  }
}

function running({ running, in_flight }) {
  const longest = running.toSorted((a, b) => b.running_ms - a.running_ms).slice(0, RUNNING_SHOWN);
  const columns = [
    { title: "Worker" },
    { title: "Consumer" },
    { title: "Queue" },
    { title: "Message", class: "number" },
    { title: "Running", class: "number" },
  ];
  const rows = longest.map(({ worker, consumer, queue, message_id, running_ms }) => ({
    key: `${queue} ${message_id}`,
    cells: [worker, consumer, queue, message_id, age(running_ms)],
  }));
  return [table(columns, rows), in_flight > rows.length && h("p.faint", `And ${count(in_flight - rows.length)} more.`)];
}

function losses({ losses }) {
  const columns = [
    { title: "Worker" },
    { title: "Consumer" },
    { title: "Queue" },
    { title: "Messages", class: "number" },
    { title: "Lost", class: "number" },
  ];
  const rows = losses.map(({ worker, consumer, queue, deliveries, at_unix_ms }) => ({
    cells: [worker, consumer, queue, count(deliveries), ago(at_unix_ms)],
  }));
  return table(columns, rows);
}
