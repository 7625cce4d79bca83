// Why a queue or a consumer is not moving, in words.

import { h } from "./dom.js";
import { count, rateLimit } from "./format.js";
import { status } from "./icons.js";
import { ago, command, more, said } from "./parts.js";
import { describe, latchHref, titled } from "./targets.js";

function brief({ kind, target, hold }, { settings }) {
  switch (kind) {
    case "hold":
      if (target.kind === "queue") return ["Paused by ", said(hold.owner)];
      return target.kind === "latch" ? `Behind latch ${target.name}` : `Paused with ${describe(target)}`;
    case "no_worker":
      return "No worker";
    case "pool_full":
      return "Pools are full";
    case "max_in_flight":
      return `At its limit of ${count(settings.max_in_flight)} in flight`;
    case "rate":
      return `At its rate of ${rateLimit(settings.rate)}`;
    default:
      return "Being purged";
  }
}

function tone({ kind }, queue) {
  if (kind === "hold") return "held";
  if (kind === "no_worker") return queue.ready > 0 ? "warning" : "idle";
  return kind === "pool_full" ? "warning" : "waiting";
}

/** Of the queue itself, or of one of its consumers. */
function blocked({ blocked_by: blockers, in_flight }, queue) {
  // Several holds on one latch are one cause.
  const causes = new Map(
    blockers.map((blocker) => [blocker.target ? describe(blocker.target) : blocker.kind, blocker]),
  );
  const [first, ...rest] = causes.values();
  const others = blockers.length - 1;
  const besides =
    rest.length === 1 && others === 1 ? [" · ", brief(rest[0], queue)] : others > 0 && ` and ${others} more`;
  const draining = first.kind === "hold" && in_flight > 0 && " · draining";
  return status(tone(first, queue), brief(first, queue), h("span.faint", besides, draining));
}

export function queueState(queue) {
  if (queue.blocked_by.length > 0) return blocked(queue, queue);
  const held = queue.consumers.filter((consumer) => consumer.blocked_by.some(({ kind }) => kind === "hold"));
  const note =
    held.length > 0 && h("span.faint", ` · ${held.length === 1 ? held[0].name : `${held.length} consumers`} held`);
  if (queue.in_flight + queue.ready + queue.trend.done_per_second > 0) return status("moving", "Running", note);
  return queue.delayed > 0 ? status("waiting", "Waiting out delays", note) : status("idle", "Idle", note);
}

export function consumerState(consumer, queue) {
  if (consumer.blocked_by.length > 0) return blocked(consumer, queue);
  return consumer.in_flight + queue.trend.done_per_second > 0 ? status("moving", "Running") : status("idle", "Idle");
}

/** Each of a queue's blockers, with what to do about it. */
export function explanations(queue) {
  const items = queue.blocked_by.map((blocker) => {
    const [words, remedy] = explain(blocker, queue);
    const key = blocker.hold ? `${describe(blocker.target)} ${blocker.hold.name}` : blocker.kind;
    return h("li", { key }, status(tone(blocker, queue), words), remedy);
  });
  return h("ul.reasons", items);
}

function explain(blocker, queue) {
  const { kind, target, hold } = blocker;
  switch (kind) {
    case "hold": {
      const words = [
        titled(target),
        " is closed by the hold ",
        h("strong", hold.name),
        ", taken by ",
        said(hold.owner),
      ];
      return [
        [words, " ", ago(hold.since_unix_ms), hold.reason && [": ", said(hold.reason)]],
        more("See the latch", latchHref(target)),
      ];
    }
    case "no_worker":
      return ["No worker is attached to this queue.", command(`latchq work ${queue.name} -- COMMAND`)];
    case "pool_full":
      return [
        "Every pool that serves it is at its max, or at its handler's. Raise that, or add workers.",
        more("See the pools", "#/pools"),
      ];
    case "max_in_flight":
      return [[brief(blocker, queue), "."], command(`latchq queue set ${queue.name} --max-in-flight N`)];
    case "rate":
      return [[brief(blocker, queue), "."], command(`latchq queue set ${queue.name} --rate N/s`)];
    default:
      return ["A purge is under way. Nothing is granted until it ends."];
  }
}
