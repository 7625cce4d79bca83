// Keeps the page current. A view calls `read` for what it shows and gets the latest answer at once. Whatever the last
// drawing read is asked for again about once a second, in one round at a time, while the tab is visible.

import { call } from "./api.js";

const INTERVAL_MS = 1000;
const STALE_AFTER_MS = 5000;
const SLOW_AFTER_MS = 2000;

// These calls cost the node more as the cluster grows, so no round waits for them, each may take long, and each
// then rests several times as long as it took.
const COSTLY = ["SummarizeDead", "DeadLetters", "Diagnose"];
const COSTLY_TIMEOUT_MS = 120_000;
const REST_FACTOR = 4;
const LONGEST_REST_MS = 30_000;

class Reading {
  /** The last good answer. An outage keeps it, and a refusal clears it. */
  value = null;
  /** When that came, and how long after it was asked for. */
  at = null;
  tookMs = 0;
  error = null;
  isDue = true;
  isStandIn = false;
  /** Aborts the request under way, if there is one. */
  underWay = null;

  constructor(name, request) {
    Object.assign(this, { name, request, isCostly: COSTLY.includes(name) });
  }

  get age() {
    return Date.now() - this.at;
  }

  get restMs() {
    return this.isCostly ? Math.min(REST_FACTOR * this.tookMs, LONGEST_REST_MS) : 0;
  }

  get isStale() {
    const renewalMs = this.isCostly ? this.restMs + Math.min(this.tookMs, LONGEST_REST_MS) : 0;
    return this.value !== null && (this.error !== null || this.age > STALE_AFTER_MS + renewalMs);
  }

  async fetch() {
    const started = performance.now();
    this.isDue = false;
    this.underWay = new AbortController();
    const signal = this.isCostly
      ? AbortSignal.any([this.underWay.signal, AbortSignal.timeout(COSTLY_TIMEOUT_MS)])
      : null;
    try {
      const value = await call(this.name, this.request, { signal });
      const tookMs = performance.now() - started;
      Object.assign(this, { value, at: Date.now(), tookMs, error: null, isStandIn: false });
    } catch (error) {
      this.error = error;
      if (!error.isOutage || this.isStandIn) this.value = null;
    }
    this.underWay = null;
    redraw();
  }
}

let readings = new Map();
let previous = new Map();
let draw = null;
let frame = null;
let timer = null;
let roundStarted = null;

/** With `series`, the last answer of that series stands in until this one comes, so a list does not blink. */
export function read(name, request = {}, series = null) {
  const key = JSON.stringify([name, request]);
  let reading = readings.get(key) ?? previous.get(key);
  if (!reading) {
    reading = new Reading(name, request);
    const last = series && [...previous.values()].find((other) => other.series === series);
    if (last) Object.assign(reading, { value: last.value, at: last.at, isStandIn: true });
  }
  reading.series = series;
  readings.set(key, reading);
  return reading;
}

/** Everything that has been read so far in this drawing. */
export function allReadings() {
  return [...readings.values()];
}

export function isRoundSlow() {
  return roundStarted !== null && performance.now() - roundStarted > SLOW_AFTER_MS;
}

export function drawNow() {
  [previous, readings] = [readings, new Map()];
  draw();
  // A browser has few connections to a node, and a view that was left must not keep them.
  for (const [key, reading] of previous) if (!readings.has(key)) reading.underWay?.abort();
  poll();
}

function redraw() {
  if (frame !== null) return;
  frame = requestAnimationFrame(() => {
    frame = null;
    drawNow();
  });
}

/** Asks for everything again as soon as the round under way has ended. */
export function refresh() {
  for (const reading of readings.values()) reading.isDue = true;
  drawNow();
}

/** Drops every answer, since another token may not see them. */
export function forget() {
  readings = new Map();
  drawNow();
}

async function poll() {
  if (document.hidden) return;
  for (const reading of allReadings()) if (reading.isCostly && reading.isDue && !reading.underWay) reading.fetch();
  const due = allReadings().filter((reading) => reading.isDue && !reading.isCostly);
  if (roundStarted !== null || due.length === 0) return;
  roundStarted = performance.now();
  await Promise.all(due.map((reading) => reading.fetch()));
  const took = performance.now() - roundStarted;
  roundStarted = null;
  // A slow node gets a rest between rounds.
  timer ??= setTimeout(nextRound, Math.max(INTERVAL_MS - took, Math.min(took, INTERVAL_MS)));
  // What was first read during the round does not wait for the next.
  poll();
}

function nextRound() {
  timer = null;
  if (roundStarted !== null) return;
  // There is nothing to ask until someone signs in.
  if (allReadings().every((reading) => reading.error?.status === 401)) return;
  for (const reading of readings.values()) {
    reading.isDue ||= !reading.underWay && (!reading.restMs || reading.age >= reading.restMs);
  }
  poll();
}

export function start(drawPage) {
  draw = drawPage;
  document.addEventListener("visibilitychange", refresh);
  // Ages go on rising while a round hangs.
  setInterval(() => roundStarted !== null && redraw(), INTERVAL_MS);
  drawNow();
}
