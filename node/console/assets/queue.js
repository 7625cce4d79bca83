// One queue: why it is not moving, its charts, its consumers and its settings.

import { consumerState, explanations, queueState } from "./blockers.js";
import { backlogChart, flowChart, swatch, withAxes } from "./chart.js";
import { h } from "./dom.js";
import { age, bytes, count, duration, moment, rate, rateLimit } from "./format.js";
import { purgeQueueButton } from "./jobs.js";
import { read } from "./live.js";
import { answer, empty, facts, figure, heading, joined, more, NONE, panel, said, spoken, table } from "./parts.js";
import { pauseButton } from "./pause.js";
import { isPaused } from "./queues.js";
import { resumeButton } from "./resume.js";
import { href } from "./route.js";
import { latchHref, poolLink, queueTarget } from "./targets.js";

const WORKERS_SHOWN = 6;
/** The settings whose label does not follow from their key. */
const SETTING_LABELS = { ttl_ms: "TTL" };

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

/** Every setting that the node sends, in its order, so that a new one needs no change here. */
function settings({ max_backoff_ms, ...given }) {
  const pairs = Object.entries(given).map(([key, value]) => {
    // The two ends of the backoff share a line.
    const shown = key === "backoff_ms" ? `${duration(value)} to ${duration(max_backoff_ms)}` : settingValue(key, value);
    return [settingLabel(key), shown];
  });
  return facts(pairs);
}

/** "dedup_window_ms" is "Dedup window". */
function settingLabel(key) {
  const words = key.replace(/(_unix)?_ms$/, "").replaceAll("_", " ");
  return SETTING_LABELS[key] ?? `${words.charAt(0).toUpperCase()}${words.slice(1)}`;
}

function settingValue(key, value) {
  if (typeof value === "boolean") return value ? "yes" : "no";
  // Zero turns a setting off, so it reads the same as null.
  if (!value) return h("span.faint", "none");
  if (key.endsWith("_unix_ms")) return moment(value);
  if (key.endsWith("_ms")) return duration(value);
  if (key.endsWith("_bytes")) return bytes(value);
  if (typeof value === "number") return count(value);
  if (value.per_ms !== undefined) return rateLimit(value);
  return said(typeof value === "string" ? value : JSON.stringify(value));
}
