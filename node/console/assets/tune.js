// Changing the limits of a pool, or of one handler in it.

import { ask, field } from "./dialog.js";
import { h } from "./dom.js";
import { duration, parseDuration } from "./format.js";
import { button } from "./parts.js";
import { whyDenied } from "./session.js";
import { CLUSTER } from "./targets.js";

const LARGEST_POOL = 16384;

/** `subject` is the pool itself, or one of its handlers. */
export function tuneButton(pool, subject) {
  const what = subject === pool ? `pool ${pool.name}` : `handler ${subject.consumer} of ${pool.name}`;
  return button("Tune", () => askToTune(pool.name, subject, what), { denied: whyDenied(CLUSTER), of: what });
}

export function isOverridden({ override }, limit) {
  return override?.[limit] != null;
}

function askToTune(worker, subject, what) {
  const { consumer = "", limits, use } = subject;
  const before = { min: String(limits.min), max: String(limits.max), idle: duration(limits.idle_timeout_ms) };
  const own = (limit, format = String) =>
    isOverridden(subject, limit) && use?.configured && `The worker's own: ${format(use.configured[limit])}`;
  const size = { type: "number", required: true, max: LARGEST_POOL };
  const ownMax = (max) => (consumer && max === LARGEST_POOL ? "the pool's" : max);
  const reset = async (change) => {
    await change("SetPool", { worker, change: { consumer }, reset: true });
    return `The ${what} is back at the worker's own limits.`;
  };
  const form = ({ min, max, idle }) => ({
    title: `Tune ${what}`,
    body: [
      h(
        "div.fields",
        field("Min", { ...size, name: "min", min: 0, value: before.min, autofocus: true }, own("min")),
        field("Max", { ...size, name: "max", min: 1, value: before.max }, own("max", ownMax)),
        field("Idle timeout", { name: "idle", required: true, value: before.idle }, own("idle_timeout_ms", duration)),
      ),
      h(
        "p.faint",
        "An idle timeout of 0s never ends an instance. Lowering a limit interrupts nothing. ",
        "The change stays with the worker's name, across restarts.",
      ),
    ],
    verb: "Save",
    other: Object.keys(limits).some((limit) => isOverridden(subject, limit)) && { verb: "Reset", run: reset },
    run: async (change) => {
      const wanted = { min: Number(min), max: Number(max), idle_timeout_ms: parseDuration(idle) };
      if (wanted.idle_timeout_ms === null) throw new Error("give the idle timeout as 30s, 10m or 0s");
      // A limit that was left alone goes on following the worker's own.
      const changed = Object.entries(wanted).filter(([limit, value]) => value !== limits[limit]);
      if (changed.length === 0) return "Nothing changed.";
      await change("SetPool", { worker, change: { consumer, ...Object.fromEntries(changed) } });
      return `The ${what} has its new limits.`;
    },
  });
  ask(form, before);
}
