// What a latch belongs to: the cluster, a queue, a consumer, a worker, or a name of its own.

import { h } from "./dom.js";
import { href } from "./route.js";

export const CLUSTER = { kind: "cluster", name: "" };
export const KINDS = {
  queue: "Queue",
  consumer: "Consumer",
  worker: "Worker",
  latch: "Named latch",
  cluster: "Cluster",
};

export function queueTarget(name) {
  return { kind: "queue", name };
}

export function describe({ kind, name }) {
  return kind === "cluster" ? "the cluster" : `${kind} ${name}`;
}

export function titled(target) {
  return describe(target).replace(/^./, (letter) => letter.toUpperCase());
}

export function latchHref({ kind, name }) {
  return href(kind === "cluster" ? ["latches", kind] : ["latches", kind, name]);
}

export function latchLink(target) {
  const label = target.kind === "cluster" ? "cluster" : [h("span.kind", target.kind), " ", target.name];
  return h("a.name", { href: latchHref(target) }, label);
}

export function queueLink(name) {
  return h("a.name", { href: href(["queues", name]) }, name);
}

export function poolLink(name) {
  return h("a.name", { href: href(["pools"], { filter: name }) }, name);
}

/** Whether opening the latch releases this hold. */
export function isStartHold({ target, parties = [] }, hold) {
  if (parties.length > 0) return parties.includes(hold.name);
  return hold.name === "start" && (target.kind === "latch" || target.kind === "cluster");
}
