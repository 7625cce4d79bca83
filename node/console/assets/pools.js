// Each worker's pool and its handlers: their use against their limits.

import { meter } from "./chart.js";
import { h } from "./dom.js";
import { count, counted, duration, mean, sentence } from "./format.js";
import { status } from "./icons.js";
import { read } from "./live.js";
import { filterBox, paged, readPage } from "./paging.js";
import { empty, figure, heading, joined, more, NONE, panel, spoken, table } from "./parts.js";
import { pauseButton } from "./pause.js";
import { resumeButton } from "./resume.js";
import { currentRoute, href } from "./route.js";
import { whyUnseen } from "./session.js";
import { CLUSTER, latchLink, poolLink, queueLink } from "./targets.js";
import { isOverridden, tuneButton } from "./tune.js";

export const NO_POOLS = empty("No worker is registered.", "latchq work orders -- COMMAND");

const HANDLERS_SHOWN = 6;
const LATCHES_READ = 200;

const BUSY = { title: "Busy of max", class: "use" };
const WAITS = { title: "Waits", class: "number" };
const IDLE_TIMEOUTS = { title: "Idle timeouts", class: "number" };
const COLUMNS = [
  { title: "Pool and handlers", class: "roomy" },
  BUSY,
  { title: "Alive", class: "number slim" },
  { title: "Peak", class: "number slim" },
  { title: "Min", class: "number slim" },
  { title: "Idle after", class: "number" },
  WAITS,
  { title: "Mean wait", class: "number" },
  { title: "Created", class: "number" },
  IDLE_TIMEOUTS,
  { title: "Mean run", class: "number" },
  { title: spoken("Actions"), class: "buttons" },
];

export function poolsView() {
  const unseen = whyUnseen(CLUSTER);
  if (unseen) return [heading("Pools"), empty(sentence(unseen))];
  const reading = readPage("Pools");
  return [
    heading("Pools", "Counts are since each worker started. A limit with * was set by an operator."),
    panel("All pools", reading, (page) => paged(page, poolTable, NO_POOLS), filterBox("Filter pools")),
  ];
}

function limit(subject, name, format) {
  return [format(subject.limits[name]), isOverridden(subject, name) && h("abbr", { title: "Set by an operator" }, "*")];
}

/** A worker that has yet to report has neither use nor limits. */
function hasReported({ use, limits }) {
  return Boolean(use && limits);
}

function useCell(subject) {
  if (!hasReported(subject)) return NONE;
  const { use, limits } = subject;
  return h(
    "div.gauge",
    meter(use.busy, use.size, limits.max),
    h("span", count(use.busy), h("span.faint", " / ", limit(subject, "max", count))),
  );
}

function figures(subject) {
  if (!hasReported(subject)) return COLUMNS.slice(1, -1).map(() => NONE);
  const { use } = subject;
  return [
    useCell(subject),
    figure(use.size),
    figure(use.peak),
    limit(subject, "min", count),
    limit(subject, "idle_timeout_ms", (ms) => (ms ? duration(ms) : "never")),
    figure(use.waits),
    use.waits ? mean(use.wait_time_us, use.waits) : NONE,
    figure(use.created),
    figure(use.idle_timeouts),
    use.handled ? mean(use.handler_time_us, use.handled) : NONE,
  ];
}

function isPaused({ name }) {
  // Closed latches come first, so one call usually answers for every pool.
  const { items = [], closed = 0 } = read("Latches", { limit: LATCHES_READ }).value ?? {};
  if (closed > LATCHES_READ) return read("GetLatch", { target: { kind: "worker", name } }).value?.latch.open === false;
  return items.some(({ target, open }) => !open && target.kind === "worker" && target.name === name);
}

function poolName(pool) {
  const states = [!pool.attached && status("warning", "Detached"), isPaused(pool) && status("held", "Paused")];
  return [poolLink(pool.name), states];
}

function poolTable(pools) {
  const rows = pools.flatMap((pool) => {
    const { name, handlers } = pool;
    const shown = currentRoute().query.filter === name ? handlers : handlers.slice(0, HANDLERS_SHOWN);
    const actions = [
      (isPaused(pool) ? resumeButton : pauseButton)({ kind: "worker", name }),
      hasReported(pool) && tuneButton(pool, pool),
    ];
    const all = more(`All ${counted(handlers.length, "handler")}`, href(["pools"], { filter: name }));
    return [
      { key: name, cells: [poolName(pool), ...figures(pool), actions] },
      ...shown.map((handler) => handlerRow(pool, handler)),
      shown.length < handlers.length && { key: `${name} rest`, class: "continued nested", cells: [all] },
    ];
  });
  return table(COLUMNS, rows.filter(Boolean));
}

function handlerRow(pool, handler) {
  const { consumer, queue, latches } = handler;
  const gates = latches.map((name) => latchLink({ kind: "latch", name }));
  const name = [
    consumer !== queue && `${consumer} on `,
    queueLink(queue),
    gates.length > 0 && [" behind ", joined(gates)],
  ];
  const cells = [name, ...figures(handler), hasReported(handler) && tuneButton(pool, handler)];
  return { key: `${pool.name} ${consumer} ${queue}`, class: "continued nested", cells };
}

/** For the overview. */
export function poolSummary(pools) {
  const rows = pools.map((pool) => ({
    key: pool.name,
    cells: [poolName(pool), useCell(pool), figure(pool.use?.waits ?? 0), figure(pool.use?.idle_timeouts ?? 0)],
  }));
  return table([{ title: "Pool" }, BUSY, WAITS, IDLE_TIMEOUTS], rows);
}
