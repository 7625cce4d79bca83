// One queue: why it is not moving, its charts, its consumers and its settings.

import { consumerState, explanations, queueState } from "./blockers.js";
import { backlogChart, flowChart, swatch, withAxes } from "./chart.js";
import { h } from "./dom.js";
import { age, bytes, count, duration, rate, rateLimit } from "./format.js";
import { purgeQueueButton } from "./jobs.js";
import { read } from "./live.js";
import { answer, empty, facts, figure, heading, joined, more, NONE, panel, spoken, table } from "./parts.js";
import { pauseButton } from "./pause.js";
import { isPaused } from "./queues.js";
import { resumeButton } from "./resume.js";
import { href } from "./route.js";
import { latchHref, poolLink, queueTarget } from "./targets.js";

const WORKERS_SHOWN = 6;

export function queueView(name) {
  // An exact match comes first, and brings its trend.
  const reading = read("Queues", { filter: name, sort: "name", limit: 1 });
  const queue = reading.value?.items.find((item) => item.name === name);
  if (!queue) {
    const missing = () =>
      empty(["There is no such queue, or your token does not reach it. ", more("See all queues", "#/queues")]);
    return [heading(name), answer(reading, missing)];
  }
  const target = queueTarget(name);
  const { trend } = queue;
  const legend = (series, label, value) => h("span.legend", swatch(series), label, h("strong", value));
  const rates = [
    legend("arrivals", "Arrivals", rate(trend.arrivals_per_second)),
    legend("done", "Done", rate(trend.done_per_second)),
  ];
  const links = [more("Dead letters", href(["dead", name])), more("Holds and history", latchHref(target))];
  return [
    heading(
      name,
      queueState(queue),
      purgeQueueButton(queue),
      isPaused(queue) && resumeButton(target),
      pauseButton(target),
    ),
    panel("Messages", reading, () => counts(queue), links),
    h(
      "div.columns.even",
      panel("Backlog", reading, () => withAxes(backlogChart(trend)), legend("ready", "Ready", count(queue.ready))),
      panel("Messages a second", reading, () => withAxes(flowChart(trend)), rates),
    ),
    queue.blocked_by.length > 0 && panel("Why it is not moving", reading, () => explanations(queue)),
    panel("Consumers", reading, () => consumers(queue)),
    panel("Settings", reading, () => settings(queue.settings)),
  ];
}

function counts(queue) {
  const pairs = [
    ["Ready", figure(queue.ready)],
    ["Oldest", queue.oldest_age_ms == null ? NONE : age(queue.oldest_age_ms)],
    ["In flight", figure(queue.in_flight)],
    ["Delayed", figure(queue.delayed)],
    ["Behind a key", figure(queue.behind_key)],
    ["Dead", figure(queue.dead)],
    ["Size", figure(queue.bytes, bytes)],
    ["Published", figure(queue.published)],
    ["Done", figure(queue.done)],
  ];
  return h("div.large", facts(pairs));
}

function consumers(queue) {
  if (queue.consumers.length === 0) return empty("None is attached.");
  const columns = [
    { title: "Consumer", class: "subject" },
    { title: "State" },
    { title: "Workers", class: "minor" },
    { title: "In flight", class: "number" },
    { title: spoken("Actions"), class: "buttons" },
  ];
  const rows = queue.consumers.map((consumer) => {
    const { name, workers, in_flight, blocked_by } = consumer;
    const target = { kind: "consumer", name };
    const hidden = workers.length - WORKERS_SHOWN;
    const cells = [
      h("a.name", { href: latchHref(target) }, name),
      consumerState(consumer, queue),
      [joined(workers.slice(0, WORKERS_SHOWN).map(poolLink)), hidden > 0 && ` and ${count(hidden)} more`],
      figure(in_flight),
      blocked_by.some((blocker) => blocker.target?.kind === "consumer") ? resumeButton(target) : pauseButton(target),
    ];
    return { key: name, cells };
  });
  return table(columns, rows);
}

function settings(given) {
  const limit = (value, format) => (value ? format(value) : h("span.faint", "none"));
  return facts([
    ["Max attempts", count(given.max_attempts)],
    ["Backoff", `${duration(given.backoff_ms)} to ${duration(given.max_backoff_ms)}`],
    ["Max in flight", limit(given.max_in_flight, count)],
    ["Rate", limit(given.rate, rateLimit)],
    ["Max messages", limit(given.max_messages, count)],
    ["Max bytes", limit(given.max_bytes, bytes)],
    ["TTL", limit(given.ttl_ms, duration)],
    ["Dedup window", limit(given.dedup_window_ms, duration)],
  ]);
}
